"""The slots that the queue counts, against whole-number arithmetic node by node."""

from collections import Counter
from random import Random

import pytest

from scheduler.queue.rooms import Rooms

REQUESTS = [(1, 0), (0, 2**30), (3, 2**31), (8, 1)]


def slots_of(nodes, requests, part):
    def fit(room):
        pairs = zip(room[2 * part : 2 * part + 2], requests, strict=True)
        return min(max(free, 0) // amount for free, amount in pairs if amount)

    return sum(map(fit, nodes))


@pytest.mark.parametrize("seed", range(5))
def test_the_slots_follow_every_change(seed):
    random, rooms, nodes = Random(seed), Rooms(2), []
    for _ in range(30):
        change = Counter()
        change.subtract(nodes.pop(random.randrange(len(nodes))) for _ in range(len(nodes) // 3))
        for _ in range(4):
            cpus, memory = random.randrange(-1, 9), random.randrange(4) * 2**30
            nodes.append(room := (cpus, memory, cpus - random.randrange(2), memory))
            change[room] += 1
        rooms.change(change)
        rooms.keep_only(random.sample(range(len(rooms.kinds)), len(rooms.kinds) // 2))
        kinds = [rooms.kind_of(requests) for requests in REQUESTS]
        expected = [[slots_of(nodes, one, part) for part in (0, 1)] for one in REQUESTS]
        assert rooms.slots[kinds].tolist() == expected


def test_so_they_do_for_more_rooms_and_kinds_than_are_taken_at_once():
    rooms, nodes = Rooms(2), [(cpus, 2**30, cpus, 2**30) for cpus in range(300)]
    for cpus in range(1, 201):
        rooms.kind_of((cpus, 0))
    rooms.change(Counter(nodes))
    assert rooms.slots.tolist() == [[slots_of(nodes, (cpus, 0), 0)] * 2 for cpus in range(1, 201)]
