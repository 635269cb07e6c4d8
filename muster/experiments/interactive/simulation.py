"""`muster.simulate` and `muster.Simulation`. docs/python.md is the guide."""

import asyncio
import weakref
from collections.abc import Callable, Coroutine, Mapping
from contextlib import closing
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from muster.client.explain import explain
from muster.client.items import Item
from muster.client.kind_names import resource_named
from muster.client.manifests import apply_items, items_of, read_items
from muster.experiments.interactive.objects import Objects
from muster.experiments.interactive.result import Result
from muster.experiments.interactive.steered import SteeredPlayer
from muster.experiments.interactive.stepper import Stepper, in_thread
from muster.experiments.load.gangs import Gangs, gang_manifests, gang_names
from muster.experiments.scenario.checks import check_gangs
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import load_scenario, parse_scenario
from muster.experiments.scenario.observer import count_states
from muster.experiments.scenario.runner import Controls, run_simulated
from muster.experiments.scenario.study import is_checked
from muster.experiments.scenario.workload import gang_submissions, locate
from muster.faults.validation import KINDS, check_fault, check_kind
from muster.inputs.documents import brief, convert
from muster_core.config import Duration
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.pod import Pod
from muster_core.rpc import operations
from muster_core.rpc.faults import NodeFault, matches_name
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.transport import Unavailable, component_names
from muster_core.rpc.virtual_loop import EPOCH_S

T = TypeVar("T")
Source = str | PathLike[str] | Mapping[str, Any]  # a file, or what it would hold
Time = str | float  # "90s", "1h30m" or seconds

_PATIENCE_S = 60.0  # of virtual time, for an API server that a fault keeps from answering


def simulate(scenario: Source, seed: int | None = None, *, trace: bool = False) -> Result:
    """Runs a scenario to its end in virtual time, as `muster run --sim` does. Raises BadInput.

    The seed is the scenario's own unless given, and so 0 by default.
    """
    loaded = _load(scenario, seed)
    with closing(Stepper(run_simulated(loaded, seed, Controls(measure=True, trace=trace)))) as stepper:
        stepper.run(lambda: False)
        return Result(loaded, stepper.main.result())


class Simulation:
    """A scenario that stands still between calls. It starts at time 0, with all that is due then done.

    Methods raise BadInput for what is refused, and whatever a plugin raises.
    """

    def __init__(
        self,
        scenario: Source | None = None,
        seed: int | None = None,
        *,
        trace: bool = False,
        faults: bool = True,
    ) -> None:
        """Without `faults` none can be injected, and idle time is free, as in `simulate`."""
        self._scenario = _load({} if scenario is None else scenario, seed)
        if self._scenario.check is False:
            raise BadInput("check: a Simulation reads its objects from the history, so it is always checked")
        if not is_checked(self._scenario):
            self._scenario = replace(self._scenario, check=True)
        self._faults = faults
        self._result: Result | None = None
        controls = Controls(measure=True, trace=trace)
        playing = run_simulated(self._scenario, seed, controls, play=SteeredPlayer, expect_faults=faults)
        self._stepper = Stepper(playing)
        self._close = weakref.finalize(self, self._stepper.close)
        self._stepper.run(lambda: controls.player is not None and controls.player.stage != "starting")
        assert isinstance(controls.player, SteeredPlayer)
        self._player = controls.player
        self._objects = Objects(self._player.cluster.disk.history)

    # Time

    @property
    def now(self) -> float:
        """Seconds from the scenario's start."""
        return round(self._stepper.loop.time() - (self._player.start_s - EPOCH_S), 6)

    def run_for(self, duration: Time) -> None:
        self._run_to(self.now + _seconds(duration, "run_for"), lambda: False)

    def run_until(self, end: Time | Callable[[], object], timeout: Time = "1h") -> None:
        """Until a time, or until a condition holds, which is asked whenever an object has changed.

        Raises TimeoutError if the condition does not hold within `timeout`, in virtual time.
        """
        if not callable(end):
            if (time_s := _seconds(end, "run_until")) < self.now:
                raise BadInput(f"run_until: {brief(end)} is past: it is {self.now:g}s now")
            self._run_to(time_s, lambda: False)
            return
        limit_s = self.now + _seconds(timeout, "timeout")
        while not end():
            if self.now >= round(limit_s, 6):
                raise TimeoutError(f"the condition does not hold after {timeout}, at {self.now:g}s")
            self.step(limit_s - self.now)

    def step(self, timeout: Time = "1h") -> bool:
        """To the next moment at which an object changes. False if none did within `timeout`."""
        limit_s, objects = self.now + _seconds(timeout, "timeout"), self._seen()
        while True:
            self._run_to(limit_s, objects.is_behind)
            if objects.catch_up():
                return True
            if self.now >= round(limit_s, 6):
                return False

    def finish(self) -> Result:
        """Heals the injected faults, plays the rest of the scenario, and has the checker judge it."""
        if self._result is None:
            self._open()
            self._player.finish()
            self._stepper.run(lambda: False)
            self._result = Result(self._scenario, self._stepper.main.result())
            self.close()
        return self._result

    def close(self) -> None:
        """Ends it without a result. Its objects can still be read."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        pods = ", ".join(f"{count:,} {state}" for state, count in self.count().items())
        return f"<Simulation {self._scenario.name} at {self.now:g}s; pods: {pods}>"

    # Looking

    def pods(self, pattern: str = "*") -> list[Pod]:
        """Those whose name matches, or whose namespace/name does if the pattern has a slash."""
        return [pod for key, pod in self._seen().pods.items() if matches_name(pattern, key)]

    def count(self, pattern: str = "*") -> dict[str, int]:
        """How many of those pods are total, waiting, bound, running, succeeded and failed."""
        return count_states(self.pods(pattern))

    def get(self, name: str) -> dict[str, Any] | None:
        """The manifest of KIND/NAME or KIND/NAMESPACE/NAME, if it exists."""
        return self._seen().get(*self._locate(name, "get"))

    def objects(self, kind: str) -> list[dict[str, Any]]:
        """The manifests of one kind, from all namespaces."""
        seen = self._seen()
        resource = resource_named(kind, seen.defined_kinds()).name
        if resource == resources.EVENTS:  # They are never on disk.
            return self._call(lambda: self._player.cluster.client.list(resource))
        return seen.of(resource)

    def explain(self, name: str, namespace: str = "default") -> dict[str, Any]:
        """What `muster explain KIND/NAME --json` prints."""
        cluster = self._player.cluster
        return self._call(lambda: explain(cluster.transport, cluster.config, name, namespace))

    # Changing

    def apply(self, *manifests: Source) -> None:
        """Manifests and files of them, all or nothing."""
        items = [item for source in manifests for item in _items(source)]
        self._call(lambda: apply_items(self._player.client, items, self._player.notes.append))

    def submit(self, gangs: Mapping[str, Any]) -> None:
        """An entry of a scenario's `gangs`, all of which arrive now."""
        wanted = convert(dict(gangs), Gangs, "submit")
        if wanted.at or wanted.every:
            raise BadInput("submit: at and every are for a scenario; these gangs arrive now")
        check_gangs(Scenario(gangs=[wanted]))
        names = gang_names(wanted)
        if clash := {one.name for one in self._player.submissions}.intersection(names):
            raise BadInput(f"submit: name: the simulation has a gang {brief(min(clash))} already")
        arrived = Scenario(gangs=[replace(wanted, at=Duration(self.now))])
        self.apply(*(manifest for name in names for manifest in gang_manifests(wanted, name)))
        self._player.submissions += gang_submissions(arrived)

    def patch(self, name: str, merge: Mapping[str, Any]) -> None:
        """A JSON merge patch for KIND/NAME or KIND/NAMESPACE/NAME."""
        self._write([operations.patch(*self._locate(name, "patch"), dict(merge))])

    def delete(self, *names: str) -> None:
        self._write([operations.delete(*self._locate(name, "delete")) for name in names])

    def inject(self, fault: Mapping[str, Any]) -> int:
        """Starts a fault, written as in a scenario, and returns its id for `heal`."""
        if not self._faults:
            raise BadInput("inject: this simulation was started with faults=False")
        settings = dict(fault)
        check_kind(settings, "inject: ")
        if not isinstance(settings.get("kind"), str):
            raise BadInput(f'inject: the key "kind" is required, and is one of {", ".join(KINDS)}')
        parsed = convert(settings, KINDS[settings["kind"]], "inject")
        nodes = self.objects("nodes") if isinstance(parsed, NodeFault) else []
        check_fault(parsed, component_names(self._scenario.cluster), nodes, "inject: ")
        self._open()
        return self._stepper.call(self._player.inject(parsed, nodes))

    def heal(self, *ids: int) -> None:
        """Ends these faults or, given none, all. Time passes until killed components are back."""
        self._open()
        if unknown := set(ids) - {one.id for one in self._player.cluster.fault_table.read().active}:
            raise BadInput(f"heal: no active fault has the id {min(unknown)}")
        self._stepper.call(self._player.injector.heal(*ids))

    def _open(self) -> None:
        if not self._close.alive or self._stepper.main.done():
            raise BadInput("the simulation has ended")

    def _seen(self) -> Objects:
        self._objects.catch_up()
        return self._objects

    def _locate(self, name: str, method: str) -> tuple[str, str]:
        return locate(name, method, self._seen().defined_kinds())

    def _run_to(self, time_s: float, sooner: Callable[[], bool]) -> None:
        self._open()
        self._stepper.run(sooner, self._player.start_s - EPOCH_S + time_s)

    def _write(self, writes: list[Operation]) -> None:
        self._call(lambda: self._player.client.write(writes))

    def _call(self, request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def patiently() -> T:
            async with asyncio.timeout(_PATIENCE_S):
                return await request()

        self._open()
        try:
            return self._stepper.call(patiently())
        except ApiError as error:
            raise BadInput(error.message) from None
        except (TimeoutError, Unavailable):
            raise TimeoutError(f"the API server does not answer, at {self.now:g}s; heal its faults") from None


def _load(source: Source, seed: int | None) -> Scenario:
    if seed is not None and (not isinstance(seed, int) or isinstance(seed, bool)):
        raise BadInput(f"seed: invalid value {brief(seed)}: expected a whole number")
    # Loading tries the scenario's writes out, on a loop of its own.
    if isinstance(source, Mapping):
        return in_thread(lambda: parse_scenario(deepcopy(dict(source)), "scenario"))
    if isinstance(source, str | PathLike):
        return in_thread(lambda: load_scenario(Path(source)))
    raise BadInput(f"scenario: invalid value {brief(source)}: expected a path or a dict")


def _items(source: Source) -> list[Item]:
    if isinstance(source, Mapping):
        return items_of([deepcopy(dict(source))], "apply")
    if isinstance(source, str | PathLike):
        return read_items([Path(source)])
    raise BadInput(f"apply: invalid value {brief(source)}: expected a manifest or a path")


def _seconds(time: Time, name: str) -> float:
    return convert(time, Duration, name)
