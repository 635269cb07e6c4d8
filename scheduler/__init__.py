"""The scheduling queue and the scheduler."""
