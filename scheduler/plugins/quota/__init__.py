"""Quota: `Quota` admits a unit in a scheduler, and `QuotaTurns` orders the units in the queue.

The rules themselves are in muster_core/model/quota/.
"""
