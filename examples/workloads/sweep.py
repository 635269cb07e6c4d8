"""A reader for a kind of your own: a Sweep is a driver and its trials, which start together."""

from muster.workloads import Gang, Plan, Reader, Role, Workload


class Sweep(Reader):
    resource = "sweeps.example.com"

    def plan(self, workload: Workload) -> Plan:
        if workload.status.get("phase") == "Done":
            return Plan(spares=("succeeded",))
        gang, roles = Gang(workload), []
        for name, count in (("driver", 1), ("trial", workload.spec["trials"])):
            roles.append(Role(name, gang.join(name, workload.spec["template"], count), count))
        phase = "Done" if workload.pods("driver").count("succeeded") else "Active"
        return Plan(roles, gang.children(), {"phase": phase})
