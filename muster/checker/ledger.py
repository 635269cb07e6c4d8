"""The log is in order, and holds every write that a client was told had succeeded."""

from muster.checker.history import Ack, Write
from muster.checker.verdict import Reporter, Subject


class Ledger:
    def __init__(self, report: Reporter) -> None:
        self._report = report
        self._version = 0
        self._uids: dict[Subject, str] = {}
        self._owed: dict[Subject, list[Ack]] = {}  # by version

    def expect(self, ack: Ack) -> None:
        self._report.counts["acknowledgements"] += 1
        acks = self._owed.setdefault((ack.resource, ack.key), [])
        acks.append(ack)
        acks.sort(key=lambda item: item.version)

    def record(self, write: Write, uid: str) -> None:
        subject = (write.resource, write.key)
        if write.version <= self._version:
            self._disorder(write, f"version {write.version} follows version {self._version}")
        elif self._version and write.version > self._version + 1:
            self._disorder(write, f"versions {self._version + 1} to {write.version - 1} are missing")
        self._version = write.version
        known = self._uids.get(subject)
        if write.verb == "create":
            if known is not None:
                self._disorder(write, f"{write.key} was created while it existed, so a write was lost")
        elif known != uid:
            self._disorder(write, f"{write.key} was changed, but its creation is not in the log")
        if write.deleted:
            self._uids.pop(subject, None)
        else:
            self._uids[subject] = uid
        if subject in self._owed:
            self._settle(subject, write, uid)

    def _settle(self, subject: Subject, write: Write, uid: str) -> None:
        acks = self._owed[subject]
        verb = {"status": "update", "preempt": "delete"}.get(write.verb, write.verb)
        answered = [
            it for it in acks if it.verb == verb and it.uid in ("", uid) and it.version >= write.version
        ]
        # Deleting what is already terminating succeeds without a write, so one deletion of an
        # object answers for all. Any other write answers for the earliest acknowledgement only.
        for index, ack in enumerate(answered):
            if index == 0 or (verb == "delete" and ack.uid):
                acks.remove(ack)
        if not acks:
            del self._owed[subject]

    def close(self) -> None:
        for subject, acks in self._owed.items():
            for ack in acks:
                message = (
                    f"the {ack.verb} of {ack.resource} {ack.key} was acknowledged at version {ack.version},"
                    " but is not in the log"
                )
                self._report.violation("acknowledged-writes", message, subject)

    def _disorder(self, write: Write, message: str) -> None:
        self._report.violation("ordered-log", message, (write.resource, write.key))
