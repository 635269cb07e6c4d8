"""Draws the jobs of a scenario's classes."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import count, islice, repeat, takewhile
from random import Random

from muster.experiments.load.classes import Arrivals, JobClass, Value
from muster.experiments.load.distributions import PRIORITIES, SECONDS, SIZES, choice, numbers, texts
from muster.experiments.load.gangs import Gangs
from muster.experiments.load.job import Job
from muster.experiments.load.work import Training
from muster.inputs.documents import brief
from muster_core.config import Duration
from muster_core.model.errors import BadInput
from muster_core.model.times import MAX_DURATION_S, parse_duration

_SAMPLE = 2000
# The keys that each kind of arrivals needs, and those that it may have besides.
_KEYS = {
    "poisson": (["rate"], ["for", "count"]),
    "steady": (["rate"], ["for", "count"]),
    "bursts": (["rate", "burst"], ["for", "count"]),
    "ramp": (["rate", "to", "for"], ["count"]),
    "once": (["count"], []),
}


def draw_jobs(classes: Sequence[JobClass], seed: int, rate_scale: float = 1.0) -> Iterator[Job]:
    """In order of arrival. Each class has its own generators, so changing one leaves the others alone."""
    streams = [_jobs(one, seed, rate_scale, f"jobs[{index}]") for index, one in enumerate(classes)]
    return heapq.merge(*streams, key=lambda job: job.at_s)


def expected_pods(classes: Sequence[JobClass], rate_scale: float) -> float:
    """Quick however many there would be. Raises BadInput for any wrong class."""
    total = 0.0
    for index, job_class in enumerate(classes):
        field = f"jobs[{index}]"
        _check_keys(job_class.arrivals, f"{field}.arrivals")
        first, last = _rates(job_class.arrivals, rate_scale, f"{field}.arrivals")
        arrivals, jobs = job_class.arrivals, math.inf
        if arrivals.duration is not None:
            jobs = (first + last) / 2 * arrivals.duration + (arrivals.burst or 0)
        sizes = [job.gang.size for job in islice(_bodies(job_class, 0, repeat(0.0), field), _SAMPLE)]
        total += min(jobs, arrivals.count or math.inf) * sum(sizes) / len(sizes)
    return total


def sample_gangs(job_class: JobClass, field: str) -> list[Gangs]:
    """Small gangs that between them have the class's shapes and topologies, to try on an API server."""
    jobs = islice(_bodies(job_class, 0, repeat(0.0), field), _SAMPLE)
    kinds = {
        (str(job.gang.requests), job.gang.required_topology, job.gang.preferred_topology): job.gang
        for job in jobs
    }
    return list(kinds.values())


def mean_rate(classes: Sequence[JobClass], rate_scale: float) -> float:
    """Jobs a second, summed over the classes that have a rate."""
    return sum(sum(_rates(one.arrivals, rate_scale, "arrivals")) / 2 for one in classes)


def _jobs(job_class: JobClass, seed: int, rate_scale: float, field: str) -> Iterator[Job]:
    arrivals = job_class.arrivals
    first, last = _rates(arrivals, rate_scale, f"{field}.arrivals")
    offsets = _offsets(arrivals, first, last, Random(f"{seed}/{job_class.name}/arrivals"))
    span_s = MAX_DURATION_S if arrivals.duration is None else arrivals.duration
    offsets = islice(takewhile(lambda offset_s: offset_s < span_s, offsets), arrivals.count)
    return _bodies(job_class, seed, (round(arrivals.at + offset_s, 6) for offset_s in offsets), field)


def _offsets(arrivals: Arrivals, first: float, last: float, random: Random) -> Iterator[float]:
    if arrivals.kind == "once":
        yield from repeat(0.0)
    elif arrivals.kind == "steady":
        yield from (index / first for index in count())
    # A Poisson process of rate 1, on a clock that runs at the wanted rate.
    slope = (last - first) / arrivals.duration if arrivals.duration else 0.0
    burst, due = arrivals.burst or 1, 0.0
    while True:
        due += random.expovariate(1) * burst
        if (square := first**2 + 2 * slope * due) <= 0:
            return  # A falling ramp has reached zero.
        yield from repeat(2 * due / (first + math.sqrt(square)), burst)


def _bodies(job_class: JobClass, seed: int, times_s: Iterator[float], field: str) -> Iterator[Job]:
    one, random = job_class, Random(f"{seed}/{job_class.name}")
    size = numbers(one.size, SIZES, f"{field}.size")
    gap = numbers(one.member_gap, SECONDS, f"{field}.memberGap")
    run_for = None if one.run_for is None else numbers(one.run_for, SECONDS, f"{field}.runFor")
    priority = None if one.priority is None else numbers(one.priority, PRIORITIES, f"{field}.priority")
    required = texts(one.required_topology, f"{field}.requiredTopology")
    preferred = texts(one.preferred_topology, f"{field}.preferredTopology")
    shapes = [one.requests | shape.requests for shape in one.shapes] or [one.requests]
    requests = choice(shapes, [shape.weight for shape in one.shapes])
    if one.estimate is not None and run_for is None:
        raise BadInput(f"{field}.estimate: is a multiple of runFor, which is not given")
    if one.lone and (one.required_topology or one.preferred_topology or one.disrupt_all or one.group_last):
        raise BadInput(f"{field}.lone: topology, disruptAll and groupLast need a PodGroup")
    training = training_of(one, field)
    for index, at_s in enumerate(times_s):
        run_s = None if run_for is None else Duration(run_for(random))
        told_s = None if run_s is None or one.estimate is None else min(run_s * one.estimate, MAX_DURATION_S)
        pods = int(size(random))
        gang = Gangs(
            name=f"{one.name}-{index}",
            size=pods,
            min_count=None if one.min_size is None else min(one.min_size, pods),
            team=one.team,
            lone=one.lone,
            requests=requests(random),
            priority=None if priority is None else int(priority(random)),
            run_for=run_s,
            expected_runtime=None if told_s is None else Duration(told_s),
            stop_takes=one.stop_takes,
            required_topology=required(random),
            preferred_topology=preferred(random),
            disrupt_all=one.disrupt_all,
            pod_spec=one.pod_spec,
        )
        yield Job(
            name=gang.name,
            job_class=one.name,
            at_s=at_s,
            gang=gang,
            member_gap_s=gap(random),
            group_last=one.group_last,
            resubmits=one.resubmits,
            resubmit_after_s=one.resubmit_after,
            training=training,
        )


def training_of(one: JobClass, field: str) -> Training | None:
    """None for a class whose jobs do not resume. Raises BadInput."""
    given = (one.checkpoint_every, one.checkpoint_takes, one.restart_takes, one.replace_within, one.min_size)
    if all(value is None for value in given) and not (one.save_when_evicted or one.slowdown_across):
        return None
    if one.checkpoint_every is not None and one.checkpoint_every < 1:
        raise BadInput(
            f"{field}.checkpointEvery: invalid value {one.checkpoint_every:g}s: must be at least 1s"
        )
    if one.checkpoint_takes and one.checkpoint_every is None and not (one.save_when_evicted or one.min_size):
        raise BadInput(f"{field}.checkpointTakes: the job would never save; add checkpointEvery")
    if one.member_gap or one.group_last:
        raise BadInput(
            f"{field}: memberGap and groupLast do not go with checkpoints, minSize or slowdownAcross"
        )
    return Training(
        checkpoint_every_s=math.inf if one.checkpoint_every is None else one.checkpoint_every,
        checkpoint_takes_s=one.checkpoint_takes or 0.0,
        restart_takes_s=one.restart_takes or 0.0,
        save_when_evicted=one.save_when_evicted,
        replace_within_s=math.inf if one.replace_within is None else one.replace_within,
        slowdown_across=one.slowdown_across,
    )


def _check_keys(arrivals: Arrivals, field: str) -> None:
    needed, optional = _KEYS[arrivals.kind]
    values = {
        "rate": arrivals.rate,
        "to": arrivals.to,
        "burst": arrivals.burst,
        "for": arrivals.duration,
        "count": arrivals.count,
    }
    for key, value in values.items():
        if value is None and key in needed:
            raise BadInput(f'{field}: the key "{key}" is required for the kind {arrivals.kind}')
        if value is not None and key not in needed + optional:
            raise BadInput(f"{field}.{key}: has no meaning for the kind {arrivals.kind}")
    if not (arrivals.count if arrivals.duration is None else arrivals.duration):
        raise BadInput(f'{field}: needs an end: "for" above 0, or "count"')


def _rates(arrivals: Arrivals, scale: float, field: str) -> tuple[float, float]:
    """Jobs a second at the start and at the end."""
    if arrivals.rate is None:
        return 0.0, 0.0
    first = _rate(arrivals.rate, f"{field}.rate")
    last = first if arrivals.to is None else _rate(arrivals.to, f"{field}.to")
    if not (first or last):
        raise BadInput(f"{field}.rate: invalid value {brief(arrivals.rate)}: must be above 0")
    return first * scale, last * scale


def _rate(value: Value, field: str) -> float:
    jobs, _, period = str(value).replace(" ", "").partition("/")
    try:
        rate = float(jobs) / parse_duration(period if period[:1].isdigit() else f"1{period or 's'}")
    except (ValueError, ZeroDivisionError):
        rate = math.nan
    if not (rate == 0 or 1e-12 <= rate <= 1e9):
        raise BadInput(f"{field}: invalid value {brief(value)}: expected a rate such as 50/s, 6/h or 1/10m")
    return rate
