"""The QueueSort plugins behind `queue.order`. In each, minimums go before their equals' extras."""

from typing import Any

from scheduler.framework import QueuedEntry, QueueSort


class PrioritySort(QueueSort):
    """Priority, then age. A running gang's replacements go ahead of their equals."""

    name = "PrioritySort"

    def sort_key(self, entry: QueuedEntry) -> tuple[Any, ...]:
        return (-entry.priority, entry.extra, not entry.running, *entry.age)


class LargestFirst(QueueSort):
    """Priority, then the most pods, then age."""

    name = "LargestFirst"

    def sort_key(self, entry: QueuedEntry) -> tuple[Any, ...]:
        return (-entry.priority, entry.extra, not entry.running, -entry.pods, *entry.age)


class FirstComeFirstServed(QueueSort):
    """Age alone. A running gang came before everything that still waits."""

    name = "FirstComeFirstServed"

    def sort_key(self, entry: QueuedEntry) -> tuple[Any, ...]:
        return (entry.extra, not entry.running, *entry.age)
