"""Allocates devices to ResourceClaims. Start with plugin.py; docs/devices.md is the manual."""
