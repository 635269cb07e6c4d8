"""The manual's links lead somewhere, and its commands exist with the flags and files that it gives them."""

import re
from pathlib import Path

import pytest

from muster import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@EACH_PAGE
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@EACH_PAGE
def test_commands_have_their_flags_and_files(page, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for command, rest in re.findall(r"(?:^|`|\$ )muster ([a-z]+)([^`#|\n]*)", page.read_text(), re.MULTILINE):
        subcommand = re.findall(r"^ ([a-z]+)", rest) if command == "fault" else []
        with pytest.raises(SystemExit) as ended:
            cli._dispatch([command, *subcommand, "--help"])
        manual = capsys.readouterr().out
        assert ended.value.code == 0, command
        for flag in re.findall(r" (--?[a-zA-Z][a-z-]*)", rest):
            assert flag in manual, f"muster {command} {flag}"
        for path in re.findall(r" (examples/\S+)", rest):
            assert (ROOT / path).exists(), path
