"""Durations and timestamps as Kubernetes writes them."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"([0-9]{1,15}(?:\.[0-9]{1,18})?)(ns|us|µs|ms|s|m|h|d)"
MAX_DURATION_S = 100 * 365 * 86400.0
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SIXTY = [f"{number:02}" for number in range(60)]
_FIRST_S, _LAST_S = -62_135_596_800, 253_402_300_799  # the years 1 and 9999


def parse_duration(value: object) -> float:
    """Seconds, from "1h30m", "250ms" or a bare number of seconds. Raises ValueError."""
    text = str(value).strip()
    if len(text) < 64 and re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_PART, text))
    else:
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
    if not 0 <= seconds <= MAX_DURATION_S:
        raise ValueError(f"{text[:64]!r} is not a duration such as 30s, 5m or 1h30m, from 0 to 100 years")
    return seconds


@lru_cache(maxsize=16)
def _format_day(day: int) -> str:
    return (_EPOCH + timedelta(days=day)).date().isoformat()


@lru_cache(maxsize=256)
def format_time(unix_s: float) -> str:
    """A time that four digits of a year cannot hold, as a user's time plus a duration may be, is clamped."""
    day, second = divmod(int(min(max(_FIRST_S, unix_s), _LAST_S)), 86400)
    return f"{_format_day(day)}T{_SIXTY[second // 3600]}:{_SIXTY[second // 60 % 60]}:{_SIXTY[second % 60]}Z"


@lru_cache(maxsize=4096)
def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
