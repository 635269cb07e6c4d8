from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from muster.experiments.report import comparison_report, run_report
from muster.experiments.results.comparison import Column, Comparison
from muster.experiments.scenario.loading import load_scenario, parse_scenario
from muster.experiments.scenario.measuring import measure
from muster.experiments.scenario.runner import simulate
from muster.experiments.traces.loading import load_site, load_trace
from muster.experiments.traces.plan import Replay
from muster.experiments.traces.replay import replay
from muster_core.config import ClusterConfig
from tests.support import ROOT

MARKUP = "</svg><img src=x>$\\bad$"


def show(page, tmp_path, html):
    (path := tmp_path / "report.html").write_text(html, encoding="utf-8")
    page.goto(path.as_uri())
    assert page.requested == [path.as_uri()]


def in_thread(work):
    """Playwright's loop occupies this thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_report_draws_its_charts_offline_and_marks_faults(page, tmp_path):
    def run():
        late = {
            "gangs": [{"name": "late", "size": 1, "at": 1, "requests": {"nvidia.com/gpu": 8}, "runFor": 1}]
        }
        scenario = load_scenario(ROOT / "examples/faults/rack-failure.yaml", changes=late)
        return measure(scenario, simulate(scenario))

    show(page, tmp_path, run_report(in_thread(run)))
    charts = page.locator("section > svg").all()
    assert len(charts) == 4 and all(chart.bounding_box()["height"] > 100 for chart in charts)
    assert "fault 1" in charts[0].text_content()
    assert "lost" in charts[1].text_content()
    assert "train" in charts[3].text_content()
    assert "no violations" in page.inner_text("dl")


def rows(page, heading):
    section = page.locator("section", has=page.locator("h2", has_text=heading))
    return [row.locator("td").all_inner_texts() for row in section.locator("tbody tr").all()]


def test_report_of_a_rack_failure_shows_the_loss_the_recovery_the_fault_and_the_verdict(page, tmp_path):
    def play():
        scenario = load_scenario(ROOT / "examples/faults/rack-failure.yaml")
        return measure(scenario, simulate(scenario))

    show(page, tmp_path, run_report(run := in_thread(play)))
    assert rows(page, "Verdict: passed") == [["Checker", "no violations"], ["Expectations", "3 of 3 met"]]
    assert rows(page, "Faults") == [["1", "lose-nodes", "gpu-rack-0", "3 s", "28 s"]]
    [[job, _, recovery, _]] = rows(page, "fell short")
    assert job.startswith("train") and recovery.startswith("whole again at ")
    [[lost_s, whole_s]] = run.jobs[0].shortfalls
    assert 3 < lost_s <= 8 and 2 <= whole_s - lost_s <= 4  # The grace period, and then the toleration.

    def gpus(time_s):
        levels = run.series.levels[int(time_s / run.series.step_s)]
        return round(levels.working), round(levels.down)

    assert [gpus(2), gpus(lost_s + 1), gpus(20), gpus(33)] == [(32, 0), (16, 16), (32, 16), (32, 0)]
    use, _, timeline = page.locator("section > svg").all()
    assert "on nodes that are not ready" in use.text_content()
    assert "short of its minimum" in timeline.text_content()
    assert run.results["usage"]["utilisation"] < 0.7


def test_report_does_not_pass_a_run_that_was_cut_short_or_not_checked():
    def play():
        scenario = parse_scenario({"gangs": [{"name": "g", "size": 2}]}, "test")
        return measure(scenario, simulate(scenario))

    run = in_thread(play)
    assert "Verdict: interrupted" in run_report(replace(run, interrupted=True))
    assert "Verdict: not checked" in run_report(replace(run, checker=None))


def test_names_stay_text_in_both_reports(page, tmp_path):
    (path := tmp_path / "jobs.csv").write_text(
        f"name,class,submit,runtime\n{MARKUP},{MARKUP},0,5\nb,_b,1,5\n"
    )
    trace = load_trace(path)
    run = in_thread(lambda: replay(Replay(trace=trace, site=load_site("1", trace, ClusterConfig()))))
    comparison = Comparison(MARKUP, [Column(MARKUP, {}, [run]), Column("other", {}, [run])])
    for html in (run_report(run), comparison_report(comparison)):
        page.requested.clear()
        show(page, tmp_path, html)
        assert page.locator("img").count() == 0
        assert MARKUP in "".join(page.locator("table").all_inner_texts())
        assert page.locator("svg text", has_text=MARKUP).count() >= 2


def test_run_without_any_job_still_has_a_report():
    def run():
        scenario = parse_scenario({"name": "idle"}, "test")
        return measure(scenario, simulate(scenario))

    assert "0 of 0" in run_report(in_thread(run))


def test_run_in_which_nothing_waited_has_no_chart_of_waits():
    def run():
        scenario = parse_scenario({"gangs": [{"name": "g", "size": 2}]}, "test")
        return measure(scenario, simulate(scenario))

    html = run_report(in_thread(run))
    assert "Gang timeline" in html and "How long jobs waited" not in html


def test_comparison_names_the_missed_expectation_and_does_not_blame_the_checker(page, tmp_path):
    def column(nodes):
        written = {
            "cluster": {"nodePools": [{"name": "n", "count": nodes, "resources": {"nvidia.com/gpu": 8}}]},
            "gangs": [{"name": "train", "size": 2, "requests": {"nvidia.com/gpu": 8}}],
            "expect": [{"pods": "train-*", "running": 2}],
        }
        scenario = in_thread(lambda: parse_scenario(written, "test"))
        return Column(f"{nodes} nodes", {}, [in_thread(lambda: measure(scenario, simulate(scenario)))])

    show(page, tmp_path, comparison_report(Comparison("sizes", [column(1), column(2)])))
    assert page.locator("tr:has-text('Checker') td").all_inner_texts()[1:] == ["no violations"] * 2
    missed, met = page.locator("tr:has-text('Expectations') td").all_inner_texts()[1:]
    assert "1 of 1 runs FAILED" in missed and "train-*: expected 2 running, found 0" in missed
    assert met == "met"
