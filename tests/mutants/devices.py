"""The mutants of devices: see catalog.py."""

from tests.mutants.mutant import Mutant

_PLUGIN = "scheduler/plugins/dynamic_resources"
_USAGE = "muster_core/model/devices/usage.py"

DEVICES = [
    Mutant(
        "a device that is taken is given again",
        _USAGE,
        "elif share is None or self._whole.get(device.id):\n            return 0",
        "elif share is None or self._whole.get(device.id):\n            return 1",
    ),
    Mutant(
        "shares of a device are not added up",
        _USAGE,
        "(has - consumed.get(name, 0)) // amount",
        "has // amount",
    ),
    Mutant(
        "partitions of a device ignore their counters", _USAGE, "if device.draws and not", "if False and not"
    ),
    Mutant(
        "devices are not rechecked against other plans",
        "muster_core/commit/recheck.py",
        "if holding := cluster.index.devices.first_unavailable(claims):",
        "if holding := None:",
    ),
    Mutant(
        "a request's device selectors are ignored",
        f"{_PLUGIN}/candidates.py",
        "_selects(request.selectors, device,",
        "_selects((), device,",
    ),
    Mutant(
        "a claim's devices need not agree in an attribute",
        f"{_PLUGIN}/allocator.py",
        "if constraint in pick.option.constraints",
        "if False",
    ),
    Mutant(
        "a pod goes where the devices of its shared claim are not",
        f"{_PLUGIN}/plugin.py",
        "if (reached := _reached(accounts, nodes)) is not None:",
        "if (reached := None) is not None:",
    ),
    Mutant(
        "only the first pod of a plan is reserved a shared device",
        f"{_PLUGIN}/results.py",
        "list(map(_consumer, pods))",
        "list(map(_consumer, pods[:1]))",
    ),
    Mutant(
        "a trial's devices stay taken",
        f"{_PLUGIN}/accounts.py",
        "if not account.users:\n                account.trial = None",
        "if False:\n                account.trial = None",
    ),
    Mutant(
        "evictions are thought to free no device",
        f"{_PLUGIN}/accounts.py",
        "if not still_waits:",
        "if False:",
    ),
    Mutant(
        "a new slice or class of devices wakes nobody",
        f"{_PLUGIN}/plugin.py",
        "elif resource in DeviceAccounts.watches:",
        "elif False:",
    ),
    Mutant(
        "a gang that no longer fits keeps its devices",
        f"{_PLUGIN}/plugin.py",
        "released.append(results.releasing(claim, uids))",
        "pass",
    ),
    Mutant(
        "the devices of an ended pod are not given back",
        "muster/controllers/devices/claims.py",
        "if pod is None or not pod.waiting or (old and old.uid != pod.uid):",
        "if pod is None:",
    ),
    Mutant(
        "a deleted claim gives its devices back while its pod runs",
        "muster/controllers/devices/claims.py",
        "if consumers:\n",
        "if consumers and not deleting:\n",
    ),
]
