"""The scheduling cycle. Start with cycle.py."""
