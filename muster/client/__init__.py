"""Talking to a cluster from outside: objects, manifests, explanations and metrics."""
