"""Name endings that look like those of `generateName`, but that an owner's uid and a serial number fix."""

import zlib

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LENGTH = 5
_SUFFIXES: int = len(_LETTERS) ** _LENGTH
_STRIDE = 8_868_113  # coprime to _SUFFIXES, so that a suffix gives its serial number back
_UNSTRIDE = pow(_STRIDE, -1, _SUFFIXES)
_AS_DIGITS = str.maketrans(_LETTERS, "0123456789abcdefghijklmnopq")
_PLACES = [len(_LETTERS) ** place for place in range(_LENGTH)]


class Suffixes:
    def __init__(self, seed: str) -> None:
        self._salt = zlib.crc32(seed.encode())

    def of(self, serial: int) -> str:
        number, base = (serial * _STRIDE + self._salt) % _SUFFIXES, len(_LETTERS)
        return "".join([_LETTERS[number // place % base] for place in _PLACES])

    def serial_of(self, name: str) -> int | None:
        """None for a name that ends in no suffix."""
        suffix = name.rpartition("-")[2]
        if len(suffix) != _LENGTH or suffix.strip(_LETTERS):
            return None
        number = int(suffix[::-1].translate(_AS_DIGITS), len(_LETTERS))
        return (number - self._salt) * _UNSTRIDE % _SUFFIXES
