"""Runs somebody else's scheduler against a cluster that has none."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from muster.inputs.documents import brief
from muster_core.model.errors import BadInput

_STOP_PATIENCE_S = 5.0


def parse_command(text: str) -> list[str]:
    """Split as a shell would split it, though no shell runs it."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"--scheduler-command: {brief(text)}: {error}") from None
    if not words or shutil.which(words[0]) is None:
        raise BadInput(f"--scheduler-command: {brief(text)} does not start with a program that can be run")
    return words


@contextmanager
def running(command: list[str], kubeconfig: Path, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """The program finds the kubeconfig in $KUBECONFIG, and wherever its arguments say {kubeconfig}."""
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                [word.replace("{kubeconfig}", str(kubeconfig)) for word in command],
                env=os.environ | {"KUBECONFIG": str(kubeconfig)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        except OSError as error:
            raise BadInput(f"--scheduler-command: {brief(command[0])}: {error.strerror}") from None
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_STOP_PATIENCE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
