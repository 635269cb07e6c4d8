import pytest

from muster.experiments.results.comparison import Column, Comparison
from muster.experiments.results.noise import paired_difference
from muster.experiments.results.summary import Run
from muster.experiments.results.usage import Series


def column(name, waits_s, never_started=0):
    def run(seed, wait_s):
        waits = {"mean": wait_s, "never_started": never_started}
        results = {"job_wait_s": waits, "by_class": {}, "by_team": {}, "usage": {"goodput": 1}, "seconds": 1}
        rest = {"settings": {}, "jobs": [], "levels": (), "series": Series(1, []), "checker": None}
        return Run(name=name, virtual=True, seed=seed, results=results, **rest)

    return Column(name, {}, [run(seed, wait_s) for seed, wait_s in enumerate(waits_s)])


def marks(*columns):
    row = next(row for row in Comparison("test", list(columns)).table().rows if row[0] == "Mean wait")
    return [cell[-1] if cell[-1] in "*~" else "" for cell in row[1:]]


def test_pairing_finds_a_small_steady_difference_and_not_a_larger_erratic_one():
    best = column("best", [10, 50, 90])
    steady, erratic = column("steady", [12, 52.1, 91.9]), column("erratic", [40, 35, 100])
    assert marks(steady, best, erratic) == ["", "*", "~"]
    found = Comparison("test", [steady, best]).to_plain()["variants"][0]["against_best"]["mean_wait_s"]
    assert found == {
        "best": False,
        "difference": pytest.approx(2),
        "margin": pytest.approx(4.303 * 0.1 / 3**0.5),
        "beyond_noise": True,
    }


def test_one_seed_claims_nothing_about_noise_and_equal_values_have_no_best():
    assert marks(column("a", [10]), column("b", [11])) == ["*", ""]
    assert paired_difference([11], [10]).beyond_noise is None
    assert marks(column("a", [10, 20]), column("b", [10, 20])) == ["", ""]


def test_a_setting_that_starts_fewer_jobs_does_not_win_on_waits():
    assert marks(column("starves", [1, 1], never_started=5), column("fair", [9, 9])) == ["", "*"]


@pytest.mark.parametrize(("count", "t"), [(7, 2.447), (11, 2.228), (31, 2.042), (100, 1.984)])
def test_the_margin_follows_students_table(count, t):
    differences = [1, -1, *[0] * (count - 2)]
    error = (2 / (count - 1) / count) ** 0.5
    assert paired_difference(differences, [0] * count).margin / error == pytest.approx(t, abs=0.003)
