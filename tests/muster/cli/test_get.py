import subprocess
import sys

from tests.support import ROOT


def test_get_imports_none_of_the_libraries_that_it_does_not_use():
    program = "import sys, muster.cli.get; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split()
    assert not {"aiohttp", "asyncio", "cryptography", "google.protobuf", "grpc", "numpy", "ray"} & set(loaded)
