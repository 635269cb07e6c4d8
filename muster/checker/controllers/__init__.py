"""The invariants of the controllers and of the eviction API. They hold whichever scheduler runs."""
