"""Taking in a command's output as it comes, and dropping the middle of a flood. Keys are hidden first."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress

import trio

from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.conversations.truncation import MAX_WHOLE, HeadAndTail

_PIPE_SIZE = 1 << 20
_LIVE = 8192  # Bytes of each piece that are shown while the command runs.


def large_pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    with suppress(PermissionError):  # The user's allowance for pipes may be spent.
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    return reader, writer


class Capture:
    """The streams of a runner whose commands get no input, and whose stdout and stderr are read as one."""

    _buffer = memoryview(bytearray(_PIPE_SIZE))

    def __init__(self, redactor: Redactor) -> None:
        self._reader, writer = large_pipe()
        os.set_blocking(self._reader, False)
        self.streams = (os.open(os.devnull, os.O_RDONLY), writer, os.dup(writer))
        self._kept, self._redacted = HeadAndTail(MAX_WHOLE), redactor.stream()
        self._closed = False
        self._readers = trio.lowlevel.ParkingLot()

    async def pump(self, on_output: Callable[[int, str], None]) -> None:
        """Calls `on_output` with each piece's size, and the end of its text."""
        try:
            while True:
                await trio.lowlevel.wait_readable(self._reader)
                if (data := self._read()) is None:
                    continue
                if not data:
                    return
                on_output(len(data), str(self._keep(data)[-_LIVE:], errors="replace"))
        finally:
            self._closed = True
            os.close(self._reader)

    def _read(self) -> memoryview | None:
        try:
            return self._buffer[: os.readv(self._reader, [self._buffer])]
        except BlockingIOError:
            return None

    def _keep(self, data: memoryview) -> bytes | memoryview:
        self._kept.add(kept := self._redacted.feed(data))
        self._readers.unpark_all()
        return kept

    async def await_output(self) -> None:
        """Returns when the next piece has come."""
        await self._readers.park()

    def take(self) -> bytearray:
        """The output since the last call."""
        if not self._closed and (data := self._read()):
            self._keep(data)
        self._kept.add(self._redacted.flush())
        return self._kept.take()
