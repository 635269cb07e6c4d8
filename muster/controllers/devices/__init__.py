"""The controllers of Dynamic Resource Allocation."""
