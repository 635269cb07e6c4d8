"""Carries out a workload's opcodes, and times the pods that it marks with collectMetrics."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from muster.experiments.perf import opcodes
from muster.experiments.perf.backend import Backend
from muster.experiments.perf.pods import PodTracker
from muster.experiments.perf.templates import Template
from muster.experiments.perf.workload import Workload
from muster.inputs.documents import read_text
from muster.runtime.errors import ClusterFailed
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import NAMESPACES, PODS, RESOURCES, Manifest, Resource, key_of
from muster_core.rpc.clock import now_s

BATCH_SIZE = 500
BATCHES_IN_FLIGHT = 2

_DEFAULTS = {
    "Namespace": "metadata: {}",
    "Node": """
        metadata: {generateName: node-}
        status:
          capacity: {cpu: "4", memory: 32Gi, pods: "110"}
          conditions: [{type: Ready, status: "True"}]
    """,
    "Pod": """
        metadata: {generateName: pod-}
        spec:
          containers:
          - name: pause
            image: pause
            ports: [{containerPort: 80}]
            resources:
              requests: {cpu: 100m, memory: 500Mi}
              limits: {cpu: 100m, memory: 500Mi}
    """,
}

_Step = Callable[[], Awaitable[None]]


@dataclass
class Measurement:
    """Summed over the measured opcodes."""

    pods: int = 0
    seconds: float = 0.0  # from the first create to the last bind
    running_seconds: float = 0.0  # to the last start, when there are kubelets
    cpu_s: dict[str, float] = field(default_factory=dict)


class Runner:
    """Building one reads every template, so that a wrong one is refused before a cluster starts."""

    def __init__(self, workload: Workload, *, kubelets: bool = False, timeout_s: float = 600.0) -> None:
        self._workload = workload
        self._kubelets = kubelets
        self._timeout_s = timeout_s
        self._pods = PodTracker()
        self._namespaces = {"default", "kube-system"}
        self._created: Counter[str] = Counter()  # pods, by namespace
        self._background: list[asyncio.Task[None]] = []
        self._result = Measurement()
        self._steps = [self._prepare(opcode, index) for index, opcode in enumerate(workload.opcodes)]

    async def run(
        self,
        backend: Backend,
        cpu_s: Callable[[], Mapping[str, float]] = dict,
        report: Callable[[str], None] = lambda text: None,
    ) -> Measurement:
        """`cpu_s` reads the CPU time used so far, by any names. Raises ClusterFailed on a timeout."""
        self._backend, self._cpu_s, self._report = backend, cpu_s, report
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._in_background(backend.watch_pods(self._pods.on_changes))
                await self._until(lambda: self._pods.synced, lambda: "opening the watch")
                for step in self._steps:
                    await step()
                for task in self._background:
                    task.cancel()
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, ApiError) and error.code < 500:
                raise BadInput(f"{self._workload.path}: {self._workload.name}: {error.message}") from None
            raise error from None
        return self._result

    def _prepare(self, opcode: opcodes.Opcode, index: int) -> _Step:
        own_namespace = f"namespace-{index}"
        match opcode:
            case opcodes.CreateNodes():
                nodes = self._template(
                    opcode.node_template_path, "Node", opcode.count, opcode.template_params
                )
                return partial(self._create_nodes, opcode, nodes, index)
            case opcodes.CreateNamespaces():
                template = self._template(opcode.namespace_template_path, "Namespace", opcode.count)
                return partial(self._create_namespaces, opcode, template)
            case opcodes.CreatePods():
                return self._prepare_pods(replace(opcode, namespace=opcode.namespace or own_namespace))
            case opcodes.CreatePodSets():
                names = (f"{opcode.namespace_prefix}-{number}" for number in range(opcode.count))
                steps = [self._prepare_pods(replace(opcode.create_pods_op, namespace=name)) for name in names]
                return partial(_in_turn, steps)
            case opcodes.CreateAny():
                path, params = opcode.template_path, opcode.template_params
                template = self._template(path, "", opcode.count, params, opcode.namespace)
                return partial(self._create_any, template, opcode.count)
            case opcodes.Churn():
                namespace = opcode.namespace or own_namespace
                templates = [self._template(path, "", 1, {}, namespace) for path in opcode.template_paths]
                return partial(self._start_churn, opcode, templates, namespace, index)
            case opcodes.DeletePods():
                return partial(self._delete_pods, opcode)
            case opcodes.Barrier():
                return partial(self._barrier, opcode)
            case opcodes.WaitForPodGroups():
                return lambda: self._backend.settle()
            case opcodes.Sleep():
                return partial(asyncio.sleep, opcode.duration)

    def _prepare_pods(self, opcode: opcodes.CreatePods) -> _Step:
        count = opcode.count * opcode.count_multiplier
        where = f"{self._workload.path}: {self._workload.name}: createPods"
        if count > opcodes.MAX_OBJECTS:
            raise BadInput(f"{where}: {count:,} pods are more than the limit of {opcodes.MAX_OBJECTS:,}")
        if opcode.collect_metrics and opcode.skip_wait_to_completion:
            raise BadInput(f"{where}: collectMetrics and skipWaitToCompletion exclude each other")
        path = opcode.pod_template_path or self._workload.default_pod_template_path
        size = opcode.signature_batch_size or 1
        labels = {"signature": f"signature-label-{{{{DivideInt .Index {size}}}}}"}
        template = self._template(path, "Pod", count, opcode.template_params, opcode.namespace, labels)
        return partial(self._create_pods, opcode, template, count)

    def _template(
        self,
        path: str,
        kind: str,
        count: int,
        params: Mapping[str, Any] | None = None,
        namespace: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> Template:
        source = str(self._workload.path.parent / path)
        text = _DEFAULTS[kind] if kind and not path else read_text(source)
        variables = {**(params or {}), "Count": count}
        return Template(text, source, variables, namespace=namespace, labels=labels, kind=kind)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.append(self._tasks.create_task(work))

    async def _until(self, done: Callable[[], bool], describe: Callable[[], str]) -> None:
        deadline_s = now_s() + self._timeout_s
        while not done():
            if now_s() >= deadline_s:
                raise ClusterFailed(
                    f"{self._workload.name}: gave up after {self._timeout_s:g}s: {describe()}"
                )
            self._report(describe())
            await self._pods.changed.wait(min(deadline_s - now_s(), 5.0))

    async def _send(
        self, resource: Resource, namespace: str, count: int, bodies: Callable[[range], list[bytes]]
    ) -> None:
        starts = iter(range(0, count, BATCH_SIZE))

        async def send_batches() -> None:
            for start in starts:
                self._report(f"creating {resource.plural}: {start:,} of {count:,}")
                await self._backend.create(
                    resource, namespace, bodies(range(start, min(start + BATCH_SIZE, count)))
                )

        async with asyncio.TaskGroup() as senders:
            for _ in range(BATCHES_IN_FLIGHT):
                senders.create_task(send_batches())

    async def _ensure_namespace(self, name: str) -> None:
        if name and name not in self._namespaces:
            self._namespaces.add(name)
            manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            await self._backend.create(RESOURCES[NAMESPACES], "", [msgspec.json.encode(manifest)])

    async def _create_namespaces(self, opcode: opcodes.CreateNamespaces, template: Template) -> None:
        def finish(manifest: Manifest, index: int) -> None:
            manifest["metadata"]["name"] = name = f"{opcode.prefix}-{index}"
            self._namespaces.add(name)

        await self._send(template.resource, "", opcode.count, partial(_finished, template, finish))

    async def _create_nodes(self, opcode: opcodes.CreateNodes, template: Template, step: int) -> None:
        def finish(manifest: Manifest, index: int) -> None:
            name = _give_name(manifest, f"{step}-{index}")
            labels = manifest["metadata"]["labels"] = manifest["metadata"].get("labels") or {}
            labels[HOSTNAME] = name
            if dealt := opcode.label_node_prepare_strategy:
                labels[dealt.label_key] = dealt.label_values[index % len(dealt.label_values)]
            if unique := opcode.unique_node_label_strategy:
                labels[unique.label_key] = f"{step}-{index}"

        await self._send(template.resource, "", opcode.count, partial(_finished, template, finish))

    async def _create_any(self, template: Template, count: int) -> None:
        await self._ensure_namespace(template.namespace)
        await self._send(template.resource, template.namespace, count, template.bodies)
        await self._backend.settle()

    async def _create_pods(self, opcode: opcodes.CreatePods, template: Template, count: int) -> None:
        await self._ensure_namespace(opcode.namespace)
        if opcode.collect_metrics:
            await self._backend.settle()
        pods_seen = self._pods.namespaces[opcode.namespace]
        bound, started = pods_seen.bound, pods_seen.started
        self._created[opcode.namespace] += count
        cpu_before_s, start_s = self._cpu_s(), now_s()
        await self._send(template.resource, opcode.namespace, count, template.bodies)
        if opcode.skip_wait_to_completion or not count:
            return
        pods = f"of {count:,} {'measured ' if opcode.collect_metrics else ''}pods in {opcode.namespace}"
        await self._until(
            lambda: pods_seen.bound >= bound + count, lambda: f"{pods_seen.bound - bound:,} {pods} are bound"
        )
        result = self._result
        if opcode.collect_metrics:
            result.pods += count
            result.seconds += pods_seen.last_bind_s - start_s
            for name, used_s in self._cpu_s().items():
                result.cpu_s[name] = result.cpu_s.get(name, 0.0) + used_s - cpu_before_s.get(name, 0.0)
        if self._kubelets:
            await self._until(
                lambda: pods_seen.started >= started + count or not pods_seen.unstarted,
                lambda: f"{pods_seen.started - started:,} {pods} have started",
            )
            if opcode.collect_metrics:
                result.running_seconds += pods_seen.last_start_s - start_s

    async def _barrier(self, opcode: opcodes.Barrier) -> None:
        for namespace in opcode.namespaces or list(self._created):
            await self._until(
                partial(self._has_passed, namespace, opcode),
                partial(
                    "waiting for the pods in {} to be {}".format, namespace, opcode.stage_requirement.lower()
                ),
            )

    def _has_passed(self, namespace: str, opcode: opcodes.Barrier) -> bool:
        pods_seen = self._pods.namespaces[namespace]
        waiting = pods_seen.waiting(
            opcode.label_selector, until_attempted=opcode.stage_requirement == "Attempted"
        )
        return pods_seen.seen >= self._created[namespace] and not any(waiting)

    async def _delete_pods(self, opcode: opcodes.DeletePods) -> None:
        pods_seen = self._pods.namespaces[opcode.namespace]
        await self._until(lambda: pods_seen.seen >= self._created[opcode.namespace], lambda: "listing pods")
        work = self._delete(pods_seen.matching(opcode.label_selector), opcode.delete_pods_per_second)
        if opcode.skip_wait_to_completion:
            self._in_background(work)
        else:
            await work

    async def _delete(self, keys: list[str], per_second: int) -> None:
        start_s, done = now_s(), 0
        while done < len(keys):
            due = len(keys)
            if per_second:
                await asyncio.sleep(start_s + (done + 1) / per_second - now_s())
                due = max(done + 1, int((now_s() - start_s) * per_second))
            await self._backend.delete(RESOURCES[PODS], keys[done:due])
            done = due

    async def _start_churn(
        self, opcode: opcodes.Churn, templates: list[Template], namespace: str, step: int
    ) -> None:
        await self._ensure_namespace(namespace)
        self._in_background(self._churn(opcode, templates, step))

    async def _churn(self, opcode: opcodes.Churn, templates: list[Template], step: int) -> None:
        recreate, period = opcode.mode == "recreate", max(opcode.number, 1)
        alive: dict[tuple[int, int], str] = {}
        for tick in range(opcode.number) if opcode.number and not recreate else itertools.count():
            await asyncio.sleep((opcode.interval_milliseconds or 500) / 1000)
            for number, template in enumerate(templates):
                if key := alive.pop((number, tick % period), ""):
                    await self._backend.delete(template.resource, [key])
                    continue
                manifest = msgspec.json.decode(template.bodies(range(1))[0])
                _give_name(manifest, f"{step}-{number}-{tick}")
                await self._backend.create(
                    template.resource, template.namespace, [msgspec.json.encode(manifest)]
                )
                if recreate:
                    alive[number, tick % period] = key_of(manifest)


async def _in_turn(steps: list[_Step]) -> None:
    for step in steps:
        await step()


def _finished(template: Template, finish: Callable[[Manifest, int], None], indexes: range) -> list[bytes]:
    manifests = [msgspec.json.decode(body) for body in template.bodies(indexes)]
    for manifest, index in zip(manifests, indexes, strict=True):
        finish(manifest, index)
    return [msgspec.json.encode(manifest) for manifest in manifests]


def _give_name(manifest: Manifest, suffix: str) -> str:
    """Stands in for generateName where the runner has to know the name."""
    metadata = manifest["metadata"]
    metadata["name"] = metadata.get("name") or f"{metadata.pop('generateName', '')}{suffix}"
    return str(metadata["name"])
