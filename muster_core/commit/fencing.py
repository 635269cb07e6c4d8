"""The scheduler sessions that were presumed dead, and may commit nothing more."""

from muster_core.commit.refusals import Guard, Refused
from muster_core.model.errors import ApiError

MAX_FENCED = 4096


class FencedSessions:
    """Remembers the newest. Not durable, and need not be: a restart refuses every plan made before it."""

    def __init__(self) -> None:
        self._sessions: dict[str, None] = {}  # oldest first

    def __contains__(self, session: str) -> bool:
        return session in self._sessions

    def add(self, session: str) -> None:
        self._sessions[session] = None
        if len(self._sessions) > MAX_FENCED:
            del self._sessions[next(iter(self._sessions))]

    def check(self, session: str) -> None:
        if session in self._sessions:
            message = f"scheduler session {session} was presumed dead"
            raise Refused(Guard.FENCED, ApiError(409, "Fenced", message))
