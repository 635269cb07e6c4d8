"""Uids that tell an owner which has gone from one that was never here.

A pod from another cluster may name a ReplicaSet that stayed behind, and must not be collected for that. So
objects of the kinds that such pods name get UUIDs of version 8, where Kubernetes gives version 4.
"""

_VERSION_AT = 14


def marked_as_local(uid: str) -> str:
    return f"{uid[:_VERSION_AT]}8{uid[_VERSION_AT + 1 :]}"


def is_local(uid: str) -> bool:
    return len(uid) == 36 and uid[_VERSION_AT] == "8"
