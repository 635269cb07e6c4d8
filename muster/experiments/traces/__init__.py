"""Recorded workloads, and their replay in virtual time."""
