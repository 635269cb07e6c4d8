"""Scenarios, load, traces and upstream's benchmarks, with their results and reports."""
