"""The invariants of quota. muster/checker/queues.py reads the objects."""
