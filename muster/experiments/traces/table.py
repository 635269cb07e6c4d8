"""Reads text and tables as people, spreadsheets and archives really save them."""

import csv
import logging
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NoReturn

from bs4 import UnicodeDammit

from muster.inputs.documents import brief, read_bytes
from muster_core.model.errors import BadInput

IGNORE = "ignore"  # in place of a column: the header is known, and not read

# Without a byte order mark, the first of these that decodes the whole file. Excel's plain "CSV" is
# windows-1252. Latin-1 decodes anything, so statistical detection, which misreads short files, never runs.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
_EMPTY = ("", "na", "n/a", "null", "none", "nan", "-")
_MAX_LINE_CHARACTERS = 2**20
_SUMS = ("total", "totals", "subtotal", "grand total", "sum")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(\1\d{3})*(?:(?!\1)[.,]\d+)?", re.ASCII)

# For an empty file, UnicodeDammit would warn that it has replaced characters.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_lines(path: Path) -> str:
    """With "\\n" for every line end."""
    data = read_bytes(path)
    if data[257:262] == b"ustar" and b"\0" in data[:257]:
        raise BadInput(f"{path}: is a tar archive; unpack it first")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise BadInput(f"{path}: is not a text file; save a spreadsheet as CSV")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _column_name(cell: str) -> str:
    """One name for "Run Time", "run-time" and "run_time"."""
    return re.sub(r"[\W_]+", "", cell.lower())


class Row:
    """A wrong cell raises BadInput with the line, the column and the value."""

    def __init__(self, source: str, line: int, cells: dict[str, str], decimal_comma: bool) -> None:
        self._source = source
        self._cells = cells
        self._decimal_comma = decimal_comma
        self.place = f"line {line}"

    def refuse(self, column: str, why: str) -> NoReturn:
        value = self.text(column)
        problem = f"invalid value {brief(value)}" if value else "is empty"
        raise BadInput(f"{self._source}: {self.place}: {column}: {problem}: {why}")

    def text(self, column: str) -> str:
        return self._cells.get(column, "")

    def given(self, column: str) -> bool:
        return self.text(column).lower() not in _EMPTY

    def numeral(self, column: str) -> str:
        """The cell, with a number in it spelled as Python reads it."""
        text = self.text(column)
        if grouped := _GROUPED.fullmatch(text):
            mark, alone = grouped[1], sum(not char.isdigit() for char in text.lstrip("+-")) == 1
            if alone and (mark == "," or (mark == "." and self._decimal_comma)):
                self.refuse(column, f'"{mark}" could mark thousands or decimals; write the number without it')
            if not (alone and mark == "."):
                return text.replace(mark, "").replace(",", ".")
        return text.replace(",", ".") if re.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?", text) else text

    def number(self, column: str, low: float = 0, high: float = 1e15, default: float | None = None) -> float:
        if (text := self._cells.get(column, "")).isdecimal() and text.isascii():  # as most are
            value = float(text)
        elif default is not None and not self.given(column):
            return default
        else:
            value = float(text) if _NUMBER.fullmatch(text := self.numeral(column)) else math.nan
        if not low <= value <= high:
            self.refuse(column, f"expected a number from {low:,.0f} to {high:,.0f}")
        return value

    def whole(self, column: str, low: int = 0, high: int = 10**15, default: int | None = None) -> int:
        if (value := self.number(column, low, high, default)) % 1:
            self.refuse(column, "expected a whole number")
        return int(value)


class _Header(NamedTuple):
    line: int = 0
    delimiter: str = ","
    cells: tuple[str, ...] = ()


class Table:
    """Finds the header below any title rows, and the delimiter, by the columns that it knows."""

    def __init__(
        self,
        text: str,
        source: str,
        columns: Mapping[str, Collection[str]],
        chosen: Mapping[str, str] | None = None,
        header: _Header | None = None,
    ) -> None:
        """`columns` has each column's other names. `chosen` gives, by header, columns that have no other."""
        self._text, self._source = text, source
        self._chosen = set((chosen or {}).values())
        self._known = {
            _column_name(name): key
            for key, others in columns.items()
            if key not in self._chosen
            for name in (key, *others)
        }
        self._known |= {_column_name(name): key for name, key in (chosen or {}).items()}
        self._header = header or max(
            _possible_headers(text), key=lambda one: len(set(self._keys_of(one)) - {""}), default=_Header()
        )
        self._keys = self._keys_of(self._header)
        self.found = [key for key in self._keys if key not in ("", IGNORE)]
        self.headers = [cell.strip() for cell in self._header.cells]

    @classmethod
    def without_header(cls, text: str, source: str, names: list[str]) -> "Table":
        return cls(text, source, dict.fromkeys(names, ()), header=_Header(cells=tuple(names)))

    def has(self, header: str) -> bool:
        return _column_name(header) in map(_column_name, self.headers)

    def header_of(self, column: str) -> str:
        return self.headers[self._keys.index(column)]

    def is_chosen(self, column: str) -> bool:
        return column in self._chosen

    def _keys_of(self, header: _Header) -> list[str]:
        """Empty for a column that is not known."""
        return [self._known.get(_column_name(cell), "") for cell in header.cells]

    def unknown(self) -> list[str]:
        cells = (cell.strip() for cell, key in zip(self._header.cells, self._keys, strict=True) if not key)
        return [cell for cell in cells if cell]

    def rows(self, required: Collection[str]) -> Iterator[Row]:
        header = self._header
        where = f"{self._source}: line {header.line}"
        if missing := [key for key in required if key not in self.found]:
            raise BadInput(f"{where}: the header has no column {', '.join(missing)}")
        if twice := next((key for key in self.found if self.found.count(key) > 1), None):
            both = [brief(name) for name, key in zip(self.headers, self._keys, strict=True) if key == twice]
            raise BadInput(f"{where}: two columns stand for {twice}: {both[0]} and {both[1]}")
        least = max(self._keys.index(key) for key in required) + 1
        lines = map(_short_enough, islice(_lines(self._text), header.line, None))
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        # Spreadsheets take semicolons where numbers have decimal commas, and there "1.500" may be 1500.
        decimal_comma = header.delimiter == ";"
        line = header.line + 1
        try:
            for raw in reader:
                cells = list(map(str.strip, raw))
                comment = 0 < len(cells) < least and cells[0].startswith("#")
                if any(cells) and tuple(raw) != header.cells and not comment:
                    self._check_row(cells, least)
                    yield Row(self._source, line, dict(zip(self._keys, cells, strict=False)), decimal_comma)
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise BadInput(f"{self._source}: line {line}: {error}") from None

    def _check_row(self, cells: list[str], least: int) -> None:
        if len(cells) < least or any(cells[len(self._keys) :]):
            raise csv.Error(f"has {len(cells)} cells, and the header has {len(self._keys)}")
        if [cell for cell in cells if "\n" in cell and cell.count(self._header.delimiter) >= least - 1]:
            raise csv.Error("opens a quote that takes in the rows below it")
        if next(filter(None, cells)).lower().rstrip(":") in _SUMS:
            raise csv.Error("looks like a row of totals: remove it, or rename what it stands for")


def _lines(text: str) -> Iterator[str]:
    """Unlike io.StringIO, it makes no copy of the whole text at four bytes a character."""
    return (line[0] for line in re.finditer(r".+\n?|\n", text))


def _short_enough(line: str) -> str:
    if len(line) > _MAX_LINE_CHARACTERS:
        raise csv.Error(f"is longer than {_MAX_LINE_CHARACTERS:,} characters")
    return line


def _possible_headers(text: str) -> Iterator[_Header]:
    for number, line in enumerate(islice(_lines(text), _MAX_TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
                yield _Header(number, delimiter, tuple(cells))
