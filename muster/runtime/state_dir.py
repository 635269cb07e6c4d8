"""The state directory: what a cluster keeps between runs, and how other commands find a running one."""

import base64
import fcntl
import os
import secrets
import shlex
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import psutil

from muster.inputs.documents import dump_yaml
from muster_core.model.errors import BadInput

if TYPE_CHECKING:
    from muster_core.rpc.tls import KeyPair

T = TypeVar("T")

FORMAT_VERSION = 1
_LOCK_PATIENCE_S = 0.25
_PAGE_SIZE_FIELD = slice(16, 18)  # of an SQLite file's header
_FULL_BELOW_BYTES = 256 * 1024
_SPARE_BYTES = 1024  # in running.json, for pids and counts that gain digits


class Saved(msgspec.Struct, rename="camel"):
    """state.json, which outlives the cluster."""

    version: int = FORMAT_VERSION
    config: dict[str, Any] | None = None  # of the last start
    pools_created: bool = False
    node_pools: list[Any] | None = None  # as they were then


class Process(msgspec.Struct, frozen=True, rename="camel"):
    pid: int
    started: float  # tells the process from a later one with the same pid

    @classmethod
    def current(cls) -> "Process":
        return cls(os.getpid(), _started(psutil.Process()))

    def find(self) -> psutil.Process | None:
        """On this machine; None once it has ended."""
        try:
            process = psutil.Process(self.pid)
            same = abs(_started(process) - self.started) < 0.005
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None


def _started(process: psutil.Process) -> float:
    # Linux counts from boot, and psutil adds a time of boot that moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


class Member(msgspec.Struct, rename="camel"):
    """Where a component runs."""

    host: str
    port: int
    local: bool  # on the state directory's machine
    process: Process | None = None
    restarts: int = 0


class Running(msgspec.Struct, rename="camel"):
    """running.json, which exists while a cluster is ready."""

    config: dict[str, Any]
    url: str
    members: dict[str, Member]


class StateDir:
    def __init__(self, path: Path | str) -> None:
        self._given = str(path)
        self.path = Path(path).absolute()
        self.database = self.path / "objects.db"
        self.kubeconfig = self.path / "kubeconfig"
        self.token_file = self.path / "token"
        self.ca_file = self.path / "ca.crt"
        self.server_keys_file = self.path / "server.pem"  # The ssl module reads keys only from files.
        self.logs = self.path / "logs"
        self.ray_home = self.path / "ray"
        self.start_request_file = self.ray_home / "orders.json"
        self.running_file = self.path / "running.json"
        self.stop_file = self.path / "stopped"  # the last cluster was asked to stop
        # A temporary directory that has this file stays, because an error points to its logs.
        self.keep_file = self.path / "keep"
        self._ca_key_file = self.path / "ca.key"
        self._saved_file = self.path / "state.json"
        self._lock_file = self.path / "lock"

    def __str__(self) -> str:
        return self._given

    def command(self, name: str) -> str:
        """A command line for this directory, to show in a message."""
        return f"muster {name}" + ("" if self._given == ".muster" else f" --state {shlex.quote(self._given)}")

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def lock(self) -> int:
        """Creates the directory if need be. The lock lasts until every copy of the descriptor is closed."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise BadInput(f"--state {self}: cannot be used as a directory: {error.strerror}") from None
        # `is_locked` in another process holds the lock for a moment.
        deadline_s = time.monotonic() + _LOCK_PATIENCE_S
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline_s:
                os.close(descriptor)
                raise BadInput(
                    f"a cluster is already running in {self}: stop it with `{self.command('down')}`, "
                    "or give another --state"
                )
            time.sleep(0.01)
        os.ftruncate(descriptor, 0)
        self.running_file.unlink(missing_ok=True)
        self.stop_file.unlink(missing_ok=True)
        return descriptor

    def is_locked(self) -> bool:
        try:
            with self._lock_file.open("rb") as file:
                return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise BadInput(f"--state {self}: cannot be read: {error.strerror}") from None

    def holders(self) -> list[psutil.Process]:
        """Those of the reaper and the supervisor that live. Each adds a line to the lock file."""
        lines = self._lock_file.read_bytes().split(b"\n")[:-1]
        return [found for line in lines if (found := msgspec.json.decode(line, type=Process).find())]

    def prepare(self) -> None:
        """Checks the format, and makes whatever is missing. Needs the lock."""
        from muster_core.rpc.tls import new_authority  # slow to import, and `get` needs none of it

        self.check_database()
        self.save(self.saved())
        self.logs.mkdir(exist_ok=True)
        self.ray_home.mkdir(exist_ok=True)
        if not (self.ca_file.exists() and self._ca_key_file.exists()):
            authority = new_authority()
            write_private(self._ca_key_file, authority.key)
            write_private(self.ca_file, authority.certificate)
        if not (self.token_file.exists() and self.token()):
            write_private(self.token_file, secrets.token_urlsafe(32).encode())

    def check_database(self) -> None:
        """Raises BadInput for a loss that SQLite would take for a new database, or pass over."""
        has_started = self.saved().pools_created
        size, log_size = _size(self.database), _size(self.path / "objects.db-wal")
        if size is None:
            damage = "is missing" if has_started or log_size else ""
        elif size == 0:
            # Only a first start that was interrupted leaves an empty one, and state.json is older than that.
            damage = "is empty" if has_started or not self._saved_file.exists() else ""
        else:
            damage = "is cut short" if not log_size and size % _page_bytes(self.database) else ""
        if damage:
            raise BadInput(
                f"{self.database} {damage}, and it held this cluster's objects: restore it from a copy, "
                f"or remove {self} to start a new cluster"
            )

    def problem(self) -> str:
        """What keeps the cluster from storing its objects, or ""."""
        try:
            self.check_database()
        except BadInput as error:
            return str(error)
        if shutil.disk_usage(self.path).free < _FULL_BELOW_BYTES:
            return f"the disk that holds {self} is full: writes are refused until there is room"
        return ""

    def saved(self) -> Saved:
        if not self._saved_file.is_file():
            return Saved()
        found = self._read(self._saved_file, dict[str, Any]).get("version")
        if found != FORMAT_VERSION:
            raise BadInput(
                f"{self._saved_file} has format {found}, and this Muster reads {FORMAT_VERSION}: "
                "upgrade Muster, or give another --state"
            )
        return self._read(self._saved_file, Saved)

    def save(self, saved: Saved) -> None:
        write_private(self._saved_file, msgspec.json.format(msgspec.json.encode(saved)))

    def running(self) -> Running:
        if not self.is_locked():
            raise BadInput(f"no cluster is running in {self}: start one with `{self.command('up')} --detach`")
        if not self.running_file.exists():
            raise BadInput(f"the cluster in {self} is starting or stopping: try again in a few seconds")
        return self._read(self.running_file, Running)

    def set_running(self, running: Running) -> None:
        """Works on a full disk too, by writing over the file and the spare room at its end."""
        data = msgspec.json.encode(running)
        try:
            write_private(self.running_file, data + b" " * _SPARE_BYTES, durable=False)
        except OSError:
            with self.running_file.open("r+b") as file:
                file.write(data.ljust(self.running_file.stat().st_size))

    def token(self) -> str:
        return self.token_file.read_text().strip()

    def server_keys(self, addresses: list[str]) -> "KeyPair":
        from muster_core.rpc.tls import KeyPair, issue

        try:
            return issue(KeyPair(self.ca_file.read_bytes(), self._ca_key_file.read_bytes()), addresses)
        except ValueError:
            raise BadInput(f"{self.ca_file} or its key is damaged: remove it to get a new one") from None

    def announce(self, url: str) -> None:
        """Writes the files by which kubectl and Prometheus find the API server."""
        targets = [{"targets": [url.removeprefix("https://")]}]
        write_private(self.path / "targets.json", msgspec.json.encode(targets), durable=False)
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "muster",
            "contexts": [{"name": "muster", "context": {"cluster": "muster", "user": "muster"}}],
            "clusters": [
                {"name": "muster", "cluster": {"server": url, "certificate-authority-data": authority}}
            ],
            "users": [{"name": "muster", "user": {"token": self.token()}}],
        }
        write_private(self.kubeconfig, dump_yaml(document).encode())

    def _read(self, path: Path, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind)
        except (OSError, msgspec.MsgspecError) as error:
            raise BadInput(f"{path} cannot be read: {error}") from None


def write_private(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Only the owner can read the file, and no reader sees half of it."""
    draft = path.with_name(f"{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


def _page_bytes(database: Path) -> int:
    with database.open("rb") as file:
        header = file.read(_PAGE_SIZE_FIELD.stop)
    return int.from_bytes(header[_PAGE_SIZE_FIELD]) or 512


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
