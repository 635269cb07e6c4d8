from random import Random

import pytest

from muster.experiments.load.work import Training, Work


def one_second_at_a_time(total, every, takes, restart, crashes):
    """The same job of one pod, written as plainly as can be."""
    spent = {"useful": 0, "checkpoints": 0, "restarts": 0, "lost": 0}
    now = unsaved = saving = restarting = 0
    while spent["useful"] + unsaved < total:
        if now in crashes:
            spent["lost"] += unsaved
            unsaved, saving, restarting = 0, 0, restart
        now += 1
        if restarting:
            restarting -= 1
            spent["restarts"] += 1
        elif unsaved < every:
            unsaved += 1
        else:
            saving += 1
            spent["checkpoints"] += 1
            if saving == takes:
                spent["useful"] += unsaved
                unsaved = saving = 0
    spent["useful"] += unsaved
    return now, spent


@pytest.mark.parametrize("seed", range(100))
def test_it_agrees_with_a_job_that_is_stepped_through(seed):
    random = Random(seed)
    total, every, takes, restart = (random.randint(1, most) for most in (200, 30, 5, 9))
    crashes = sorted(random.sample(range(1, 300), 8))
    work = Work(
        Training(checkpoint_every_s=every, checkpoint_takes_s=takes, restart_takes_s=restart), 1, total
    )
    work.start(0, 1)
    for time_s in crashes:
        if time_s < work.end_s():
            work.advance(time_s - random.random())
            work.crash(time_s)
            work.start(time_s, 1)
    end_s = work.end_s()
    work.advance(end_s)
    found = [work.useful_pod_s, work.checkpoints_pod_s, work.restarts_pod_s, work.lost_pod_s]
    expected_end_s, spent = one_second_at_a_time(total, every, takes, restart, crashes)
    assert work.done and [end_s, *found] == pytest.approx([expected_end_s, *spent.values()], abs=1e-6)


def test_a_century_of_checkpoints_is_one_step():
    work = Work(Training(checkpoint_every_s=1, checkpoint_takes_s=1), 2, None)
    work.start(0, 2)
    work.advance(3e9)
    assert (work.useful_pod_s, work.checkpoints_pod_s) == (3e9, 3e9)


def test_a_job_that_is_evicted_in_its_first_second_saves_and_goes_on():
    work = Work(Training(checkpoint_takes_s=2, restart_takes_s=3, save_when_evicted=True), 1, 10)
    work.start(0, 1)
    work.save_and_stop(0.5)
    work.start(100, 1)
    assert (work.saved_s, work.checkpoints_pod_s, work.end_s()) == (0.5, 2, 112.5)
    work.advance(112.5)
    assert work.done


@pytest.mark.parametrize("seed", range(100))
def test_whatever_befalls_a_job_it_is_done_when_it_says(seed):
    random, time_s = Random(seed), 0.0
    takes, restart = random.choice((0, 0.2, 2)), random.choice((0, 3))
    work = Work(Training(checkpoint_every_s=5, checkpoint_takes_s=takes, restart_takes_s=restart), 4, 500)
    work.start(0, 2)
    for _ in range(random.randrange(8)):
        time_s += random.choice((0, 0.3, 0.3, 7))
        random.choice((work.crash, work.save_and_stop, lambda at_s: work.start(at_s, 3)))(time_s)
    work.start(time_s + random.choice((0, 0.3, 7)), 4)
    end_s = work.end_s()
    work.advance(end_s - 0.01)
    assert not work.done
    work.advance(end_s)
    assert work.done
