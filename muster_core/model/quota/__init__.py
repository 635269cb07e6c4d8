"""Queues and their quota. Start with quotas.py; docs/quota.md is the guide."""
