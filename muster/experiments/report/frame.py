"""The page around a report's charts and tables."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from muster.experiments.results.text import Table
from muster.inputs.documents import dump_yaml

_PAGES = Environment(
    loader=PackageLoader("muster.experiments.report", "."), autoescape=True, undefined=StrictUndefined
)
_MAX_SETTINGS_CHARS = 100_000


class Section(NamedTuple):
    """One that has neither a chart nor a table is left out."""

    heading: str
    chart: Markup = Markup()
    table: Table | None = None
    note: str = ""  # under the heading
    prose: bool = False  # The table's cells are words, which are aligned left, rather than figures.


def render(
    *,
    title: str,
    description: str,
    headline: str,
    ok: bool,
    sections: Sequence[Section],
    settings: dict[str, Any],
    tiles: Sequence[tuple[str, str]] = (),
    facts: Sequence[tuple[str, str]] = (),
    notes: Sequence[str] = (),
) -> str:
    return _PAGES.get_template("page.html").render(
        title=title,
        description=description,
        headline=headline,
        ok=ok,
        sections=sections,
        settings=dump_yaml(settings)[:_MAX_SETTINGS_CHARS],
        tiles=tiles,
        facts=facts,
        notes=notes,
        version=metadata.version("muster"),
    )
