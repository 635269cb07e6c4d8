"""`muster check` and the history file."""

import json
import sys

import pytest

from muster.checker import check
from muster.checker.history import load_history, save_history
from muster.cli import main
from tests.muster.checker.script import Script
from tests.support import node, pod


def lines(overcommitted=False):
    script = Script()
    script.create(node("n0", 1 if overcommitted else 2), pod("a"), pod("b"))
    script.ack("create", "b")
    script.bind({"a": "n0"})
    script.bind({"b": "n0"})
    script.settle()
    return script.lines()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(content, *options):
        path = tmp_path / "history.jsonl"
        if content is not None:
            path.write_bytes(content)
        monkeypatch.setattr(sys, "argv", ["muster", "check", str(path), *options])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_the_exit_status_is_the_verdict(run):
    status, out, _ = run(b"\n".join(lines()))
    assert (status, out.splitlines()[-1]) == (0, "No invariant is broken.")
    status, out, _ = run(b"\n".join(lines(overcommitted=True)), "--json")
    assert (status, json.loads(out)["broken"]) == (1, {"room": 1})


def test_a_compressed_history_reads_back_and_is_reproducible(tmp_path):
    for name in ("one.gz", "two.gz"):
        save_history(tmp_path / name, lines())
    assert (tmp_path / "one.gz").read_bytes() == (tmp_path / "two.gz").read_bytes()
    assert check(load_history(tmp_path / "one.gz")).counts["binds"] == 2


def test_a_history_saved_on_windows_reads_the_same(run):
    status, out, _ = run(b"\xef\xbb\xbf" + b"\r\n".join(lines()) + b"\r\n\r\n", "--json")
    assert (status, json.loads(out)["counts"]["binds"]) == (0, 2)


def test_a_history_without_an_ending_says_so(run):
    status, out, _ = run(b"\n".join(lines()[:-1]))
    assert status == 0
    assert "may be cut short" in out


WHOLE = b"\n".join(lines())
BAD_FILES = {
    "missing": (None, "No such file"),
    "empty": (b"", "is empty"),
    "not a history": (b"kind: Pod\n", "is not a Muster history"),
    "binary": (bytes(range(128, 256)), "is not a Muster history"),
    "damaged gzip": (b"\x1f\x8b\x08 damaged", "cannot read"),
    "newer": (WHOLE.replace(b'"formatVersion":1', b'"formatVersion":2'), "formatVersion: 2"),
    "cut in a line": (WHOLE[: WHOLE.index(b'"txn"')], "line 3"),
    "wrong type": (WHOLE.replace(b'"version": 2', b'"version": "2"'), "$.version"),
    "unknown verb": (WHOLE.replace(b'"bind"', b'"BIND"'), "'BIND'"),
    "two histories": (WHOLE + b"\n" + WHOLE, "out of order"),
    "bad quantity": (WHOLE.replace(b'"cpu": "64"', b'"cpu": "lots"'), "'lots' is not a quantity"),
    "bad pod": (WHOLE.replace(b'"containers": [', b'"containers": [7, '), "'default/a' is malformed"),
    # From Python 3.14 the stack's size is the limit: the line can be read, and its object cannot.
    "deep": (
        WHOLE.replace(b'"worker"', b"[" * 100_000 + b"]" * 100_000),
        "line 4" if sys.version_info < (3, 14) else "version 2: 'default/a' is malformed",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line(run, name):
    content, expected = BAD_FILES[name]
    status, out, error = run(content)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert expected in error
    assert "history.jsonl" in error
