"""A failure here means that Typer has changed how its commands are run, and typer_app.py must follow."""

import pytest
import typer

from muster.cli.typer_app import new_app, run_command
from muster_core.model.errors import BadInput

app = new_app()


@app.command()
def end(status: int = 0):
    raise typer.Exit(status)


@app.command()
def wait():
    raise KeyboardInterrupt


def test_a_command_is_found_as_itself_or_as_a_subcommand():
    assert run_command(app, "end", ["--status", "3"]) == 3
    assert run_command(app, "group", ["end", "--status", "4"]) == 4


def test_a_wrong_option_is_bad_input_that_points_to_the_subcommands_help():
    with pytest.raises(BadInput, match=r"--colour.*; see `muster group end --help`"):
        run_command(app, "group", ["end", "--colour"])


def test_ctrl_c_reaches_the_caller():
    with pytest.raises(KeyboardInterrupt):
        run_command(app, "wait", [])


def test_help_is_plain_and_offers_no_completion(capsys):
    assert run_command(app, "group", []) == 0
    text = capsys.readouterr().out
    assert text.startswith("Usage: muster group") and text.isascii() and "completion" not in text
