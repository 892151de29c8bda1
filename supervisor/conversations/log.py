"""The append-only log of one conversation.

Guarantees: when `append` returns, the whole event is with the kernel, so killing moh cannot lose it. When it raises,
the log is as it was before. Only the user can read a log, and only one process writes to it at a time. Each line
is chained to the one before.
Does not: sync to disk, so a power cut may lose the last seconds; or check the chain, which `moh audit --verify` does.
"""

import fcntl
import os
import syslog
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from hashlib import file_digest
from io import FileIO

from moh.supervisor.conversations import chain, layout
from moh.supervisor.conversations.events import Event, ProgramStarted, UserMessage
from moh.supervisor.conversations.reading import LONGEST_LINE, events_in
from moh.supervisor.conversations.writing import Encoder
from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.settings.folders import private_folder


class LogFailure(Failure):
    """An event could not be saved. Nothing may act on it."""


def _failure(path: str, error: OSError) -> LogFailure:
    return LogFailure(
        f"cannot save the conversation to {path}: {error.strerror}. moh does nothing that it cannot record. "
        "Make room there or set MOH_HOME to another folder; `--resume` continues from what was saved."
    )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Log:
    def __init__(self, path: str, mode: str, secrets: Iterable[str]) -> None:
        self.path = path
        self.id = layout.id_of(path)
        self.encoder = Encoder(secrets)
        self.last_hash: str | None = None  # Of the last line that was appended here.
        self._prev = chain.START
        self._size = 0
        self._file = FileIO(path, mode, opener=_private)
        try:
            # The kernel drops this lock when its holder dies, so none is ever stale.
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise UsageError(
                f"conversation {self.id} is open in another moh. End that one, or leave out --resume to start anew."
            ) from None

    @classmethod
    def create(cls, state: str, project: str, secrets: Iterable[str]) -> "Log":
        logs = layout.project_logs(state, project)
        commands = os.path.join(logs, layout.COMMANDS)
        try:
            for folder in (state, layout.all_logs(state), logs, commands):
                private_folder(folder)
            return cls(os.path.join(commands, os.urandom(6).hex() + layout.SUFFIX), "x", secrets)
        except OSError as error:
            raise _failure(logs, error) from None

    @classmethod
    def resume(cls, path: str, secrets: Iterable[str]) -> tuple["Log", list[Event]]:
        try:
            with ExitStack() as on_failure:
                log = cls(path, "r+", secrets)
                on_failure.callback(log.close)
                events = log._recover()
                on_failure.pop_all()
        except OSError as error:
            raise _failure(path, error) from None
        return log, events

    def _recover(self) -> list[Event]:
        """Reads the events, and mends the end that a kill may have left."""
        with open(self._file.fileno(), "rb", closefd=False) as file:
            # There may be millions of programs, and only the audit has a use for them.
            events = [event for event in events_in(file, self.path) if type(event) is not ProgramStarted]
            self._size = file.tell()
        if self._size < os.fstat(self._file.fileno()).st_size:
            self._file.truncate(self._size)
        if self._size and os.pread(self._file.fileno(), 1, self._size - 1) != b"\n":
            self._write(b"\n")
        self._prev = self._hash_to_follow()
        return events

    def _hash_to_follow(self) -> str:
        with open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(max(0, self._size - chain.LINK_BYTES))
            if link := chain.link_of(file.read()):
                return link.hash
            file.seek(0)
            return file_digest(file, "sha256").hexdigest()

    def append(self, event: Event) -> tuple[Event, bytes]:
        """Saves the event. Returns it as saved, without secrets, and its JSON line."""
        event, line = self.encoder.encode(event)
        line, digest = chain.chained(line, self._prev)
        if len(line) > LONGEST_LINE:
            raise LogFailure(f"cannot save a message of more than {LONGEST_LINE >> 20} MiB. Put the text in a file.")
        try:
            if isinstance(event, UserMessage) and (listed := layout.listed(self.path)) != self.path:
                os.rename(self.path, listed)  # First, so that no kill leaves a message where lists do not look.
                self.path = listed
            self._write(line)
        except OSError as error:
            # Should this fail too, the next line overwrites the fragment, and what remains reads as a torn end.
            with suppress(OSError):
                self._file.truncate(self._size)
            raise _failure(self.path, error) from None
        self._prev = self.last_hash = digest
        return event, line

    def _write(self, line: bytes) -> None:
        written = 0
        while written < len(line):  # After a short write, the next one says why.
            written += os.pwrite(self._file.fileno(), line[written:], self._size + written)
        self._size += written

    def send_hash_to_syslog(self) -> None:
        """There it is out of the user's reach. With no syslog daemon it is dropped."""
        syslog.openlog("moh", syslog.LOG_PID, syslog.LOG_USER)
        syslog.syslog(syslog.LOG_INFO, f"uid={os.getuid()} conversation={self.id} hash={self.last_hash}")
        syslog.closelog()

    def close(self) -> None:
        self._file.close()
