import pytest

from muster.experiments.report import run_report
from tests.muster.experiments.failures.playing import job, play
from tests.queues import flavor, queued, quota, team
from tests.support import pod

QUEUES = [
    flavor(),
    *team("team-a", 8, cohortName="all", preemption={"reclaimWithinCohort": "Any"}),
    *team("b", 8, cohortName="all"),
]


@pytest.mark.parametrize("check", [True, False])
def test_a_borrower_and_the_owner_that_reclaims_from_it(check):
    borrower = job("two", size=2, team="b", runFor=3600, restartTakes=0)
    run = play(2, borrower, job("one", at=1800, team="Team A", runFor=1800), manifests=QUEUES, check=check)
    owner, other = run.results["by_team"]["Team A"], run.results["by_team"]["b"]
    figures = ("quota", "peak", "use_of_quota", "borrowed_hours", "share", "evicted_pods")
    assert [owner[key] for key in figures] == pytest.approx([8, 8, 0.25, 0, 1 / 7, 0], abs=0.02)
    assert [other[key] for key in figures] == pytest.approx([8, 16, 1.5, 12, 6 / 7, 2], abs=0.02)
    steps = [int(time_s / run.series.step_s) for time_s in (900, 2700, 5000)]
    assert [run.teams["b"].used[step] for step in steps] == pytest.approx([16, 0, 16])
    assert check or "Hours borrowed" in run_report(run)


def test_a_pod_from_a_manifest_counts_for_its_queue_whose_quota_may_change():
    grow = {"object": "clusterqueue/b", "merge": {"spec": {"resourceGroups": quota(24)}}}
    manifests = [*QUEUES, queued(pod("p", 8), "b")]
    run = play(1, manifests=manifests, timeline=[{"at": 1000, "patch": [grow]}], duration=2000)
    assert run.results["by_team"]["b"]["use_of_quota"] == pytest.approx(0.5, abs=0.01)
    assert [run.teams["b"].quota[step] for step in (1, -2)] == pytest.approx([8, 24])
