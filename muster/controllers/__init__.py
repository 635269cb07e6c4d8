"""Control loops that run beside the scheduler."""
