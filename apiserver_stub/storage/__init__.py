"""The objects, the ordered log of their writes, and the disk."""
