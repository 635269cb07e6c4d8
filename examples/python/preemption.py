"""Stop a simulation in the middle of a preemption, crash the scheduler, and see what that costs.

Run it with Python, or paste its cells into a notebook. It needs pandas.
"""

# %% Two nodes, and a batch job on each that takes 20 s to stop.
import muster

GPUS = {"nvidia.com/gpu": 8}
scenario = {
    "cluster": {"nodePools": [{"name": "gpu", "count": 2, "resources": GPUS}]},
    "gangs": [{"name": "batch", "count": 2, "size": 1, "requests": GPUS, "stopTakes": "20s"}],
}
urgent = {"name": "urgent", "size": 2, "requests": GPUS, "priority": 100}

# %% A whole run, in which an urgent gang arrives after a minute.
calm = muster.simulate(scenario | {"gangs": [*scenario["gangs"], urgent | {"at": "1m"}]})
print("urgent waits", calm.to_frame().set_index("name").wait_s["urgent"], "s")

# %% The same by hand, up to the moment when it has evicted the batch jobs.
simulation = muster.Simulation(scenario, trace=True)
simulation.run_until("1m")
simulation.submit(urgent)
print({pod.name: pod.nominated_node for pod in simulation.pods("urgent-*")})

# %% The scheduler dies 15 s later, and stays away for 30 s.
simulation.run_for("15s")
simulation.inject({"kind": "kill", "target": "scheduler", "for": "30s"})
simulation.run_until(lambda: simulation.count("urgent-*")["running"] == 2)
print(f"urgent runs at {simulation.now:.0f} s")

# %% The checker judges the whole history, and the trace says where the time went.
result = simulation.finish()
spans = result.to_frame("spans").query("gang == 'urgent' and process == 'queue'")
print(result.ok, spans.groupby("kind").took_s.sum().round().to_dict())
