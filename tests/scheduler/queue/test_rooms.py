"""The slots that the queue counts, against whole-number arithmetic node by node."""

from collections import Counter
from random import Random

import numpy as np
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
    random, rooms, requests = Random(seed), Rooms(2), np.array(REQUESTS, float)
    nodes, running = [], np.zeros((len(REQUESTS), 2))
    for _ in range(30):
        change = Counter()
        change.subtract(nodes.pop(random.randrange(len(nodes))) for _ in range(len(nodes) // 3))
        for _ in range(4):
            cpus, memory = random.randrange(-1, 9), random.randrange(4) * 2**30
            nodes.append(room := (cpus, memory, cpus - random.randrange(2), memory))
            change[room] += 1
        running += rooms.change(change, requests)
        expected = [[slots_of(nodes, one, part) for part in (0, 1)] for one in REQUESTS]
        assert running.tolist() == rooms.slots(requests).tolist() == expected
