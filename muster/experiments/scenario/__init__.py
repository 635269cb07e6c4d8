"""Experiments as data: a cluster, a workload, a timeline of faults, and what should come of them."""
