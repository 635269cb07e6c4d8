"""What `explain` found, in words."""

import re
from typing import Any


def in_words(found: dict[str, Any]) -> tuple[str, dict[str, list[str]]]:
    """What `explain` found, for the terminal and the live page: a headline, and lines by their title."""
    tried = found.get("recentAttempts") and found["state"] != "gated"
    rejected = found.get("rejectedBy", {}).items()
    blocked = ", for the first pod that does not fit" if found.get("wouldFit") else ""
    short = "{resource}: needs {needs} {scope}, {free} free, short by {short}"
    sections = {
        "At": [found.get("at", "")],
        "Last attempt" if tried else "Why": _message_in_words(found),
        "Scheduler": [found.get("scheduler", "")],
        "Muster would": [_decision_in_words(found["musterWould"])] if "musterWould" in found else [],
        "Members": [_members_in_words(found)] if "members" in found else [],
        "Nodes": [_nodes_in_words(found)],
        "Scores": _scores_in_words(found["scores"]) if "scores" in found else [],
        "Preempted by": [_preemptor_in_words(one) for one in found.get("preemptedBy", ())],
        "Quota": [found["admission"]]
        if found.get("admission", found.get("message")) != found.get("message")
        else [],
        "Would fit": [_fit_in_words(found)] if "wouldFit" in found else [],
        "Rejected by": [
            f"{plugin}: {count} of {found['nodes']} nodes{blocked}" for plugin, count in rejected
        ],
        "Short": [short.format_map(one) for one in found.get("short", ())],
        "Reservation": [found.get("reservation", "")],
        "Held room": [_hold_in_words(one) for one in found.get("holds", ())],
        "Preemption": [f"{one['time']} {one['pod']}: {one['message']}" for one in found["evictions"]],
        "Attempts": [f"{one['time']} {one['result']}" for one in found.get("recentAttempts", ())],
        "No answer": found["unreachable"],
    }
    state = found["state"]
    if found.get("partlyBound"):
        state = "partly bound" if state == "bound" else f"partly bound, and the other pods are {state}"
    headline = f"{found['target']} in namespace {found['namespace']}: {state}"
    return headline, {title: lines for title, lines in sections.items() if any(lines)}


def _message_in_words(found: dict[str, Any]) -> list[str]:
    """The message keeps the figures of its attempt, which the present ones would seem to contradict."""
    message = found.get("message", "")
    placed = re.search(r"cannot be satisfied: (\d+) scheduled", message)
    if placed and found.get("wouldFit") not in (None, int(placed[1])):
        return [message, "Those are the figures of that attempt. The ones below are newer."]
    return [message]


def _members_in_words(found: dict[str, Any]) -> str:
    members, minimum = found["members"], found["minimum"]
    counts = ", ".join(f"{members[name]} {name}" for name in ("bound", "succeeded", "waiting"))
    needs = "which does not exist" if minimum is None else f"whose minimum is {minimum}"
    text = f"{members['exist']} exist ({counts}) in {found['group']}, {needs}"
    if uncounted := found.get("uncounted"):
        return f"{text.replace(' exist (', ' count (', 1)}; {uncounted} terminating or failed do not count"
    return text


def _scores_in_words(scores: dict[str, Any]) -> list[str]:
    """A column for the pod's node and one for each runner-up, between a heading and what qualifies it."""
    nodes = scores["nodes"]
    rows = [["", *(one["node"] for one in nodes)]]
    for plugin, weight in scores["weights"].items():
        label = plugin if weight == 1 else f"{plugin} x{weight}"
        rows.append([label, *(str(one["plugins"][plugin]) for one in nodes)])
    rows.append(["Total", *(str(one["total"]) for one in nodes)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows]
    among = f"{scores['feasible']:,} of {scores['considered']:,} nodes"
    among += f" in its gang's domain {scores['domain']}" if scores["domain"] else ""
    if scores["asOf"] == "binding" and not scores["fits"]:
        heading = f"what the scheduler saw cannot be wholly rebuilt; as far as it can, it fitted on {among}"
    elif scores["asOf"] == "binding":
        heading = f"when it was bound, it fitted on {among}"
    else:
        heading = f"as the cluster is now, not as it was when it was bound: it would fit on {among}"
    return [heading, *table, *_caveats(scores)]


def _caveats(scores: dict[str, Any]) -> list[str]:
    own, *others = scores["nodes"]
    lines = []
    if scores.get("nominated"):
        lines.append(f"{own['node']} was its nominated node, which goes before any score.")
    elif others and others[0]["total"] > own["total"] and scores["asOf"] == "binding":
        why = "may have been held for others, have come free after the decision, or not suit the whole gang"
        lines.append(f"{others[0]['node']} scores higher. It {why}.")
    elif others and others[0]["total"] == own["total"]:
        lines.append("Among equal nodes the scheduler takes the first that it learnt of.")
    if not scores["fits"]:
        lines.append(f"{own['node']} itself does not pass the filters in this reckoning.")
    if scores.get("changedNodes"):
        lines.append(f"{scores['changedNodes']:,} node(s) have changed since, and count as they are now.")
    if scores.get("hasClaims"):
        lines.append("Volumes and devices count as they are now, its own included.")
    return lines


def _preemptor_in_words(one: dict[str, Any]) -> str:
    resource, _, key = one["entry"].partition("/")
    kind = "pod" if resource == "pods" else "podgroup"
    return f"{kind} {key.rstrip('/')}, at {one['time']}" + (
        f": {one['pods']} pods" if one["pods"] > 1 else ""
    )


def _nodes_in_words(found: dict[str, Any]) -> str:
    return _first_few([f"{node} ({count})" for node, count in found["boundTo"].items()], found["boundNodes"])


def _decision_in_words(decision: dict[str, Any]) -> str:
    nodes = _first_few(list(decision["nodes"]), decision["nodeCount"])
    if decision["outcome"] == "bind":
        return f"bind {decision['pods']} pod(s) to {nodes}"
    if decision["outcome"] == "preempt":
        victims = _first_few(decision["victims"], decision["victimCount"])
        return f"{f'evict {victims}' if victims else 'wait for terminating pods'}, to make room on {nodes}"
    return f"wait: {decision['why']}"


def _first_few(listed: list[str], count: int) -> str:
    return ", ".join(listed) + (f" and {count - len(listed):,} more" if count > len(listed) else "")


def _fit_in_words(found: dict[str, Any]) -> str:
    where = f", in the closest domain {found['closestDomain']}" if found["closestDomain"] else ""
    needed = max(found["needed"], 1)
    enough = ": it does not lack room" if found["wouldFit"] >= needed else ""
    return f"{found['wouldFit']} now, of {needed} needed{where}{enough}"


def _hold_in_words(hold: dict[str, Any]) -> str:
    owner = hold["entry"].split("/", 1)[1]
    start = f", expected to start by {hold['expectedStart']}" if hold["expectedStart"] else ""
    return f"{hold['reason'].lower()} for {owner}: {hold['pods']} pods on {', '.join(hold['nodes'])}{start}"
