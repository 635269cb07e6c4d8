import json

from muster.experiments.scenario.loading import parse_scenario
from muster.experiments.scenario.measuring import simulate_and_measure

GPUS = {"nvidia.com/gpu": 8}
HOUR_S = 3600


def pool(count, name="n", **fields):
    return {"name": name, "count": count, "resources": GPUS} | fields


def job(name="j", at=0, **fields):
    return {"name": name, "arrivals": {"kind": "once", "count": 1, "at": at}, "requests": GPUS} | fields


def scenario(nodes, *jobs, cluster=None, **fields):
    pools = nodes if isinstance(nodes, list) else [pool(nodes)]
    return parse_scenario(
        {"cluster": {"nodePools": pools} | (cluster or {}), "jobs": list(jobs)} | fields, "test"
    )


def play(nodes, *jobs, seed=0, **fields):
    run = simulate_and_measure(scenario(nodes, *jobs, **fields), seed)
    assert run.ok, (run.checker, run.unmet)
    return run


def node_seconds(held):
    return {
        part: round(hours * HOUR_S / 8) for part, hours in held["parts"].items() if hours * HOUR_S / 8 > 0.5
    }


def events(*outages):
    """Each is a node, and from when until when it is down, in seconds."""
    return [
        {"node_id": node, "event_time": time_s / 86400, "event_type": kind}
        for node, from_s, until_s in outages
        for time_s, kind in ((from_s, "fault_start"), (until_s, "fault_end"))
    ]


def recorded(folder, *outages):
    (path := folder / "faults.json").write_text(json.dumps(events(*outages)))
    return {"trace": str(path)}
