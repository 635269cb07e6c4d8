"""Runs upstream's scheduler_perf workloads, unchanged, against anything that implements `Backend`."""
