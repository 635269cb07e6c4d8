"""Whatever the API server accepts, every reader can read; whatever it does not, it refuses with a 4xx."""

import asyncio
import copy
from functools import reduce
from operator import getitem

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from apiserver_stub.rest.tables import table
from muster_core.model import resources
from muster_core.model.admission import to_version
from muster_core.model.errors import ApiError
from muster_core.model.pod import decode_pod
from muster_core.model.resources import RESOURCES
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.transport import component_names
from muster_core.rpc.virtual_loop import run_virtual
from tests.apiserver_stub.samples import everything, resource_of
from tests.support import simulation

SAMPLES = everything()
ODD = [None, "", "x", "a/b", "²", -1, 0, 2**31 - 1, 2**70, 1.5, True, [], [None], [{}], [[]], {}, {"a": []}]
ODD += ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59Z"]
JSON = st.recursive(
    st.sampled_from(ODD) | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "key", "type", "gang"]), inner)
    ),
    max_leaves=4,
)


def paths(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, item in items:
        yield (*path, step)
        if step not in ("podAntiAffinity", "namespaceSelector"):  # Their twins have the same fields.
            yield from paths(item, (*path, step))


def replaced(value, path, new):
    if not path:
        return new
    value = copy.copy(value)
    value[path[0]] = replaced(value[path[0]], path[1:], new)
    return value


def writes(sample, changed):
    """The changed sample by every way in: created, applied over the sample, and written as a status."""
    resource, encode = resource_of(sample), msgspec.json.encode
    key = f"{'default/' * resource.namespaced}{sample['metadata']['name']}"
    bodies = [(Operation.CREATE, changed), (Operation.CREATE, sample), (Operation.APPLY, changed)]
    if changed.get("status") is not sample.get("status"):
        bodies.append((Operation.STATUS, changed["status"]))
    return [Operation(verb=verb, resource=resource.name, key=key, body=encode(body)) for verb, body in bodies]


def read_all(server):
    for resource, objects in server.store.objects.items():
        for stored in objects.values():
            table(resource, [(stored.manifest, None)], {}, 0)
            for version in RESOURCES[resource].versions:
                to_version(RESOURCES[resource], stored.manifest, version)
            if resource == resources.PODS:
                pod = decode_pod(stored.data)
                pod.nomination_reason(), pod.expected_runtime_s(), server.index.state.group(pod.group)
    table(resources.EVENTS, [(manifest, None) for manifest in server.events.manifests()], {}, 0)
    for budget in server.index.state.budgets.values():
        budget.tally(server.index.state.pods.values())


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["metadata"]["name"])
def test_each_odd_value_in_each_field(sample):
    async def run():
        async with simulation(schedulers=0, nodeAgents=0) as sim:
            server, codes = sim.component("apiserver"), []
            for changed in (replaced(sample, path, value) for path in paths(sample) for value in ODD):
                server.store.begin(server.store.origin)
                for operation in writes(sample, changed):
                    try:
                        server._perform("test", operation)
                    except ApiError as error:
                        codes.append(error.code)
                read_all(server)
                server.store.rollback()
            assert {400, 422} <= set(codes) <= {400, 403, 404, 409, 422}

    run_virtual(run())


@settings(max_examples=25, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(st.data())
def test_a_whole_cluster_lives_through_mangled_objects(data):
    batch = []
    for sample in SAMPLES:
        path = data.draw(st.sampled_from(list(paths(sample))))
        batch += writes(sample, replaced(sample, path, data.draw(JSON)))

    async def run():
        async with simulation(nodeAgents=1) as sim:  # It raises any component's exception.
            refusals = await sim.client.try_write(batch)
            assert all(400 <= error.code < 500 for error in refusals.values())
            await asyncio.sleep(10)
            read_all(sim.component("apiserver"))

    run_virtual(run())


EXTREMES = [0, 2**31 - 1, 2**63 - 1, "8Ei", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"]


def test_every_component_starts_on_objects_with_extreme_values():
    batch = [writes(sample, sample)[0] for sample in SAMPLES]
    for sample in SAMPLES:
        for path in paths(sample):
            old = reduce(getitem, path, sample)
            for value in EXTREMES:
                if type(value) is type(old) and path[0] in ("spec", "status"):
                    renamed = replaced(sample, ("metadata", "name"), f"odd-{len(batch)}")
                    batch += writes(renamed, replaced(renamed, path, value))

    async def run():
        async with simulation(nodeAgents=1) as sim:  # It raises any component's exception.
            await sim.client.try_write(batch)
            await asyncio.sleep(3)
            names = component_names(sim.config)
            for name in names:
                await sim.restart(name)
            await asyncio.sleep(3)
            assert [name for name in names if not (await sim.client.inspect(name))["ready"]] == []

    run_virtual(run())
