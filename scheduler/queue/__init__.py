"""The scheduling queue: which pod or group is tried next, and what wakes the ones that wait."""
