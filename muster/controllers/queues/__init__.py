"""Reports on queues, and drains those that are told to. The scheduler decides all else about quota."""
