"""CEL selectors: what they can say, what they cost, and how they fail."""

import pytest

from muster_core.model.devices.slices import parse_slice
from scheduler.plugins.dynamic_resources.selectors import Selector, SelectorError
from tests.devices import DRIVER, device, resource_slice

ATTRIBUTES, CAPACITY = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def parsed(*devices):
    return parse_slice(resource_slice("n", list(devices))).devices


[GPU] = parsed(device("gpu", memory="80Gi", model="H100", index=3, driver=("550.1.0-rc.2+build",)))


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        (f'device.driver == "{DRIVER}" && !device.allowMultipleAllocations', True),
        (f'{ATTRIBUTES}.model.lowerAscii() == "h100"', True),
        (f"{ATTRIBUTES}.index > 3", False),
        (f'{CAPACITY}.memory == quantity("81920Mi")', True),
        (f'{CAPACITY}.memory.add(1).isGreaterThan(quantity("80Gi"))', True),
        (f'{CAPACITY}.memory.sub(quantity("80Gi")).sign() == 0', True),
        ('quantity("1500m").isInteger() || quantity("2k").asInteger() != 2000', False),
        (f'{ATTRIBUTES}.driver.isLessThan(semver("550.1.0"))', True),
        (f'{ATTRIBUTES}.driver.compareTo(semver("550.1.0-rc.10")) < 0', True),
        (f'{ATTRIBUTES}.driver.minor() == 1 && !isSemver("1.2")', True),
        ('has(device.attributes["other.example.com"].model)', False),
        ('"other.example.com" in device.attributes', False),
        (f"{ATTRIBUTES}.size() == 3", True),
        (f'{ATTRIBUTES}.exists(name, name == "index")', True),
        (f'{ATTRIBUTES}["in" + "dex"] == 3', True),
    ],
)
def test_a_selector_reads_the_device(expression, holds):
    assert Selector(expression).matches(GPU) is holds


def test_a_selector_runs_once_for_each_kind_of_device_that_it_can_tell_apart():
    devices = parsed(*(device(f"gpu-{n}", uuid=f"GPU-{n}", model="ab"[n % 2]) for n in range(100)))
    selector = Selector(f'{ATTRIBUTES}.model == "a"')
    assert (sum(map(selector.matches, devices)), selector.evaluations) == (50, 2)


def doubling(times):
    binds = "".join(f"cel.bind(a{n + 1}, a{n} + a{n} + a{n} + a{n}, " for n in range(times))
    return f'cel.bind(a0, "x", {binds}a{times}.size() > 0{")" * times})'


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("device.driver ==", "compile error: 1:17: Syntax error"),
        ("device.color == 1", "compile error: 1:7: undeclared reference to 'device.color'$"),
        ("device.driver", "must evaluate to bool, not string"),
        (f'{CAPACITY}.memory > quantity("1")', "no matching overload"),
        ("(" * 300 + "true" + ")" * 300, "recursion limit"),
        (doubling(20), "exceeds the budget of 1,000,000"),
        (doubling(20).replace("bind(", "bind(// a comment\n"), "exceeds the budget of 1,000,000"),
        ('"xx"' + '.replace("", "xxxxxxxx")' * 12 + ".size() > 0", "exceeds the budget of 1,000,000"),
        ("".join(f"{TEN}.all(x{n}, " for n in range(9)) + "true" + ")" * 9, "budget of 10,000 iterations"),
        (f"{ATTRIBUTES}.color == 1", "runtime error: no such key: color"),
        (f"{ATTRIBUTES}.index", "of type int, not bool"),
        ('quantity("much").sign() == 1', "'much' is not a quantity"),
        (f'{ATTRIBUTES}.driver.isLessThan(quantity("1"))', "no such overload"),
    ],
)
def test_a_bad_selector_says_what_is_wrong(expression, why):
    with pytest.raises(SelectorError, match=why):
        Selector(expression).matches(GPU)
