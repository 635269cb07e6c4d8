"""Jobs played on the queue and the scheduler alone: synchronously, with no API server and no encoding."""
