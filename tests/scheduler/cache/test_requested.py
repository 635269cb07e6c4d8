"""The columns of requests, against sums made afresh."""

from random import Random

import numpy as np
import pytest

from scheduler.cache.requested import Requested

ROWS = 50
AMOUNTS = {1: {"often": 3, "seldom": 2**30, "huge": 2**55}, -1: {"often": 3, "seldom": 2**30}}


@pytest.mark.parametrize("placed", [10, 10**6])
def test_a_column_is_right_however_seldom_it_is_read(placed):
    random, sums = Random(placed), {name: [0] * ROWS for name in ("often", "seldom", "huge")}
    requested = Requested(lambda name: np.array(sums[name], object if name == "huge" and step else np.int64))
    for step in range(5000):
        for name, every in (("often", 3), ("seldom", 2300), ("huge", 7)):
            if not step % every:
                assert requested.column(name).tolist() == sums[name]
        rows, sign = random.choices(range(ROWS), k=random.choice((1, 2, 40))), random.choice((1, 1, -1))
        amounts = AMOUNTS[sign]
        requested.add(amounts, rows.copy(), sign, placed)
        for name, amount in amounts.items():
            for row in rows:
                sums[name][row] += sign * amount
    assert max(sums["huge"]) > 2**63
