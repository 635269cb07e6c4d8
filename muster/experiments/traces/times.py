"""Dates and durations in a trace's cells."""

import re
from datetime import UTC, datetime

from muster.experiments.traces.table import Row
from muster_core.model.times import MAX_DURATION_S, parse_duration

_CLOCK = re.compile(r"(?:(\d{1,5})-)?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)


def date_s(text: str) -> float | None:
    """Of an ISO date, which is in UTC unless it has an offset. None for anything else."""
    try:
        date = datetime.fromisoformat(text) if re.match(r"\d{4}-\d\d-\d\d", text) else None
    except ValueError:
        return None
    return None if date is None else date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def duration_s(row: Row, column: str, otherwise: str = "") -> float:
    """`otherwise` ends the message that refuses the cell."""
    text = row.numeral(column)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = (float(part or 0) for part in clock.groups())
        return min(((days * 24 + hours) * 60 + minutes) * 60 + rest, MAX_DURATION_S)
    try:
        return parse_duration(re.sub(r"(?<=\d) (?=[a-z])|(?<=[a-z]) ", "", text))
    except ValueError:
        row.refuse(column, f"expected seconds, or a duration such as 1h30m or 01:30:00{otherwise}")
