"""State directories whose files are damaged, or whose disk is full."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from apiserver_stub.storage.disk import Batch, SqliteDisk
from muster.runtime.launcher import StateDir, stop
from muster.runtime.state_dir import Saved
from muster_core.model.errors import BadInput
from tests.commands import SMALLEST, components, eventually, muster, program, refusal, succeeds
from tests.support import ROOT, pod


@pytest.fixture
def used(tmp_path, monkeypatch):
    """As a cluster leaves it."""
    monkeypatch.chdir(tmp_path)
    state = StateDir(tmp_path / "state")
    state.path.mkdir()
    state.save(Saved(pools_created=True))
    with closing(SqliteDisk(state.database)) as disk:
        disk._write(Batch(1, [(1, "pods", b"x" * 100_000)], [], []))
    state.check_database()
    return state


@pytest.mark.parametrize(("size", "damage"), [(0, "is empty"), (1, "is cut short"), (-1, "is cut short")])
def test_a_truncated_database_is_refused_by_name_and_left_alone(used, size, damage):
    kept = used.database.read_bytes()[:size]
    used.database.write_bytes(kept)
    assert f"objects.db {damage}" in refusal("up", "--state", used.path)
    assert used.database.read_bytes() == kept


def test_a_missing_database_is_refused_by_name(used):
    used.database.unlink()
    assert "objects.db is missing" in refusal("up", "--state", used.path)


@pytest.mark.parametrize("size", [512, 16384, 65536, -16384, -512])
def test_a_database_that_lacks_whole_blocks_is_refused_by_name(used, size):
    used.database.write_bytes(used.database.read_bytes()[:size])
    with pytest.raises(BadInput, match=r"objects\.db"):
        used.check_database()
        with closing(SqliteDisk(used.database)) as disk:
            disk.load()


def test_an_empty_database_of_an_interrupted_first_start_is_used(used):
    used.save(Saved())
    used.database.write_bytes(b"")
    assert used.problem() == ""


@pytest.mark.long
@pytest.mark.cluster
def test_components_restart_on_a_full_disk_and_recover_when_there_is_room(tmp_path):
    private = [program("unshare"), "--user", "--map-root-user", "--mount"]
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "small", tmp_path]
    if subprocess.run([*private, *mount], capture_output=True, check=False).returncode:
        pytest.skip("this system does not let a user mount a tmpfs in a namespace of their own")
    subprocess.run(
        [*private, sys.executable, "-m", "tests.muster.runtime.test_state_damage", tmp_path],
        cwd=ROOT,
        check=True,
    )


def live_through_a_full_disk(disk):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", disk], check=True)
    state, filler = disk / "state", disk / "filler"
    (disk / "cluster.yaml").write_text(SMALLEST)
    succeeds("up", "--detach", "-c", disk / "cluster.yaml", "--state", state)
    try:
        succeeds("apply", "-f", "-", "--state", state, stdin=yaml.dump(pod("before")))
        before = components(state)
        filler.write_bytes(bytes(shutil.disk_usage(disk).free))
        for component in before.values():
            os.kill(component["pid"], signal.SIGKILL)
        eventually(
            lambda: all(one["restarts"] and one["state"] == "ready" for one in components(state).values())
        )
        assert "is full" in succeeds("status", "--state", state)
        assert succeeds("get", "pods", "-o", "name", "--state", state).split() == ["pod/before"]
        large = pod("after", annotations={"text": "x" * 200_000})
        refused = muster("apply", "-f", "-", "--state", state, stdin=yaml.dump(large))
        assert refused.returncode == 1 and "disk is full" in refused.stderr, refused
        filler.unlink()
        succeeds("apply", "-f", "-", "--state", state, stdin=yaml.dump(large))
        assert "is full" not in succeeds("status", "--state", state)
    finally:
        stop(state)


if __name__ == "__main__":
    live_through_a_full_disk(Path(sys.argv[1]))
