"""Typed Kubernetes objects and the rules about them. No I/O."""
