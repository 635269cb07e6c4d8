"""The recorder's files and its marks of faults."""

import asyncio
import errno
import json
import time
from contextlib import suppress

import pytest

from muster.checker import check
from muster.checker.history import FaultMark, Write, load_history
from muster.kube.recording import recorder
from muster.kube.recording.takeovers import mark_takeovers
from muster_core.config import ClusterConfig
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc.clock import now_s
from tests.apiserver_stub.served import Served
from tests.commands import refusal
from tests.muster.kube.clusters import Cluster, beside, nodes, until
from tests.support import gang, simulated


@pytest.fixture
def cluster(tmp_path):
    with Served(tmp_path) as served:
        yield Cluster(served)


async def record(cluster, path, duration_s=None):
    async with cluster.connect() as rest:
        await recorder.Recorder(rest, ClusterConfig(), "kube-system/muster", path).run(duration_s)


async def test_what_a_killed_recorder_would_leave_can_be_checked(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "_HOLD_S", 0)
    part = tmp_path / "history.part"
    cluster.create(*nodes(2), *gang("g", 2, schedulerName="muster"))
    async with beside(record(cluster, tmp_path / "history")):
        await until(lambda: part.exists() and b"default/g-1" in part.read_bytes())
        async with cluster.scheduling():
            await until(lambda: part.read_bytes().count(b'"verb":"bind"') == 2)
        verdict = check(load_history(part))
    assert verdict.ok and verdict.counts["gang binds"] == 1
    assert check(load_history(tmp_path / "history")).counts["gang binds"] == 1 and not part.exists()


async def test_it_ends_by_itself_when_its_time_is_up(cluster, tmp_path):
    cluster.create(*nodes(1))
    await record(cluster, tmp_path / "history", 0.01)
    assert "n0" in [one.key for one in load_history(tmp_path / "history") if isinstance(one, Write)]


async def test_a_missing_right_or_folder_leaves_no_file(cluster, tmp_path):
    def refuse(writer, verb, resource, key):
        raise ApiError(403, "Forbidden", "no")

    with pytest.raises(BadInput, match="No such file"):
        await record(cluster, tmp_path / "none" / "history")
    cluster.server.server.intercept = refuse
    with pytest.raises(ExceptionGroup):
        await record(cluster, tmp_path / "history")
    assert not list(tmp_path.glob("history*"))


async def test_a_full_disk_is_named_and_what_was_recorded_is_kept(cluster, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(recorder.Recorder, "_write", fail)
    with pytest.RaisesGroup(pytest.RaisesExc(BadInput, match="No space left")):
        await record(cluster, tmp_path / "history")
    assert [path.name for path in tmp_path.glob("history*")] == ["history.part"]


async def test_a_stall_of_the_recorder_is_not_held_against_the_scheduler(
    cluster, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(recorder, "_STALL_S", 0.4)
    caplog.set_level("INFO")
    async with beside(record(cluster, tmp_path / "history")):
        await until(lambda: "recording to" in caplog.text)
        before_s = now_s()
        time.sleep(0.5)
        await asyncio.sleep(0.01)
    marks = [one for one in load_history(tmp_path / "history") if isinstance(one, FaultMark)]
    assert any(mark.time <= before_s and mark.until >= before_s + 0.5 for mark in marks)


def test_a_wrong_time_is_refused_by_name(tmp_path):
    assert "--for" in refusal("record", tmp_path / "history", "--for", "soon")


@simulated
async def test_a_takeover_lasts_from_the_last_renewal_until_there_is_a_new_holder():
    start_s, marks = now_s(), []

    class Server:
        async def request(self, method, path):
            second = round(now_s() - start_s)
            holder, renewed = ("first", min(second, 10)) if second < 25 else ("second", second)
            return json.dumps({"spec": {"holderIdentity": holder, "renewTime": str(renewed)}})

    with suppress(TimeoutError):
        await asyncio.wait_for(mark_takeovers(Server(), "kube-system/muster", marks.append), 60)
    assert [(round(mark.time - start_s), round(mark.until - start_s)) for mark in marks] == [(10, 25)]
