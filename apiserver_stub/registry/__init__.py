"""Kubernetes' verbs over the store: admission, status, deletion and events."""
