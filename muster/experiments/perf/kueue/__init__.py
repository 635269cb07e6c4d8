"""Kueue's scheduler benchmark, with nodes and pods."""
