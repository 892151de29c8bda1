"""Joining a command's streams to moh's own. It gets pipes, never the terminal or the files themselves."""

import os
import re
import select
import threading
from codecs import getincrementaldecoder
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from moh.supervisor.errors import ungrouped
from moh.supervisor.sandbox.capture import roomy_pipe
from moh.supervisor.sandbox.jail import Lane
from moh.supervisor.terminal import visible

_CHUNK = 1 << 20
# Colours, but not the one that hides text, and the return that progress bars use.
_HARMLESS = re.compile(r"(\x1b\[(?!(?:\d*;)*0*8[;m])[\d;]*m|\x1b\[K|\r)")

keyboard = trio.Lock()  # Held while a question reads the terminal.


def _write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        select.select([], [fd], [])  # Whoever made the descriptor may have left it non-blocking.
        with suppress(BlockingIOError):
            rest = rest[os.write(fd, rest) :]


def _feed(sink: int) -> None:
    with suppress(OSError):
        while select.select([0], [], []) and (data := os.read(0, _CHUNK)):
            _write_all(sink, data)
    os.close(sink)


async def _feed_from_terminal(sink: int) -> None:
    async with trio.lowlevel.FdStream(sink) as stream:
        with suppress(OSError, trio.BrokenResourceError):
            while os.tcgetpgrp(0) == os.getpgrp():  # Reading in the background would stop moh.
                await trio.lowlevel.wait_readable(0)
                async with keyboard:
                    data = os.read(0, _CHUNK) if select.select([0], [], [], 0)[0] else None
                if data == b"":
                    return
                await stream.send_all(data or b"")


class Passthrough:
    def __init__(self) -> None:
        their_in, self._stdin = os.pipe()
        reader, their_out = roomy_pipe()
        self._outputs = {reader: 1}
        if os.path.sameopenfile(1, 2):  # One pipe keeps the two in order.
            their_errors = os.dup(their_out)
        else:
            reader, their_errors = roomy_pipe()
            self._outputs[reader] = 2
        self._errors = reader
        self.streams = (their_in, their_out, their_errors)
        self.last_errors = ""

    @asynccontextmanager
    async def running(self, lane: Lane) -> AsyncIterator[None]:
        """The lane must be closed inside. All its output has been passed on when this ends."""
        with ungrouped():
            async with trio.open_nursery() as outputs, trio.open_nursery() as typing:
                if os.isatty(0):
                    typing.start_soon(_feed_from_terminal, self._stdin)
                else:
                    threading.Thread(target=_feed, args=(self._stdin,), daemon=True).start()
                for reader, sink in self._outputs.items():
                    outputs.start_soon(
                        partial(trio.to_thread.run_sync, self._pass, reader, sink, lane, abandon_on_cancel=True)
                    )
                yield
                typing.cancel_scope.cancel()

    def _pass(self, reader: int, sink: int, lane: Lane) -> None:
        decoder = getincrementaldecoder("utf-8")("replace") if os.isatty(sink) else None
        uncounted = 0
        with suppress(OSError, trio.Cancelled, trio.RunFinishedError), open(reader, "rb", buffering=0) as pipe:
            while data := pipe.read(_CHUNK):
                if reader == self._errors:
                    self.last_errors = (self.last_errors + data[-2000:].decode(errors="replace"))[-4000:]
                if (uncounted := uncounted + len(data)) >= _CHUNK:
                    trio.from_thread.run_sync(lane.count_output, uncounted)
                    uncounted = 0
                if decoder:
                    parts = _HARMLESS.split(decoder.decode(data))
                    data = "".join(part if index % 2 else visible(part) for index, part in enumerate(parts)).encode()
                _write_all(sink, data)
