"""The public surface only grows. The parts that need a running cluster are in test_state.py."""

from pathlib import Path

import pytest

import muster

from .. import surface
from .observe import FOLDER, JSON_OUTPUTS


def test_commands_and_flags_only_grow():
    assert surface.lost(FOLDER, "commands", surface.commands()) == []


@pytest.mark.parametrize("section", JSON_OUTPUTS)
def test_json_keys_only_grow(section, tmp_path):
    assert surface.lost(FOLDER, section, JSON_OUTPUTS[section](tmp_path)) == []


def test_protobuf_messages_fields_enums_and_rpcs_only_grow():
    contracts = Path(muster.__file__).parent.parent / "proto"
    assert surface.lost(FOLDER, "protobuf", surface.protobuf(contracts)) == []


def test_public_python_names_and_their_parameters_only_grow():
    names = {line.split()[0] for line in surface.recorded(FOLDER, "python")}
    assert surface.lost(FOLDER, "python", surface.python(names)) == []


def test_installing_muster_still_registers_its_pytest_fixtures():
    assert surface.lost(FOLDER, "pytest", surface.pytest_fixtures()) == []
