"""Benchmarks, and the real Kubernetes control plane that they and the tests compare with."""
