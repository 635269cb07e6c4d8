"""A mutant is one small edit to one source file. It is made as the file is imported, never on disk."""

import importlib.util
import sys
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    old: str
    new: str
    first_seed: int = 0  # of those to try

    @property
    def module(self):
        return self.file.removesuffix(".py").replace("/", ".")

    def compile(self):
        source = (ROOT / self.file).read_text(encoding="utf-8")
        if (count := source.count(self.old)) != 1:
            raise LookupError(f'mutant "{self.name}": {self.file} has {self.old!r} {count} times, not once')
        return compile(source.replace(self.old, self.new), str(ROOT / self.file), "exec", dont_inherit=True)

    def plant(self):
        """For the rest of this process."""
        if self.module in sys.modules:
            raise RuntimeError(f"{self.module} has been imported already")
        sys.meta_path.insert(0, _Importer(self))


class _Importer(SourceFileLoader):
    def __init__(self, mutant):
        super().__init__(mutant.module, str(ROOT / mutant.file))
        self._code = mutant.compile()

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        return importlib.util.spec_from_file_location(name, self.path, loader=self)

    def get_code(self, name):
        """Goes round the bytecode cache, which must neither hide the edit nor keep it."""
        return self._code
