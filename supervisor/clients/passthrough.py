"""Joining a command's streams to moh's own. It gets pipes, never the terminal or the files themselves.

On a terminal, keys are hidden and escape sequences spelled out. What goes to a pipe or a file is data, and is passed
on byte for byte: `moh exec -- cat .env > copy` must make a copy.
"""

import os
import re
import select
import threading
from codecs import iterdecode
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.errors import ungrouped
from moh.supervisor.sandbox.capture import large_pipe
from moh.supervisor.sandbox.command import RunningCommand
from moh.supervisor.terminal import visible

_CHUNK = 1 << 20
_HOLD_SECONDS = 0.5  # A prompt may end as a key begins, and must still appear.
# Colours and styles, but not the one that hides text; and what progress bars use to redraw their line.
_STYLE = r"(?>[34]8;5;\d+|[34]8;2;\d+;\d+;\d+|(?!0*8[;m])\d*)"
_HARMLESS = re.compile(rf"(\x1b\[(?:{_STYLE};)*{_STYLE}m|\x1b\[[02]?K|\r)")
_UNFINISHED = re.compile(r"\x1b(?:\[[\d;]{0,64})?\Z")


class Console:
    """The person's terminal. While a question holds `turn`, the command neither reads it nor writes to it."""

    def __init__(self) -> None:
        self.turn = trio.Lock()
        self._styled = self._mid_line = False
        self.errors_mid_line = False  # stderr is a pipe or a file, and the command left its last line open.

    async def show(self, sink: int, text: str) -> None:
        parts = _HARMLESS.split(text)
        parts[::2] = map(visible, parts[::2])
        async with self.turn:
            self._styled |= any(part.endswith("m") for part in parts[1::2])
            self._mid_line = not text.endswith("\n") if text else self._mid_line
            await trio.to_thread.run_sync(write_all, sink, "".join(parts).encode(), abandon_on_cancel=True)

    def reset(self, *, new_line: bool) -> None:
        """Turns off any colour that the command left on, as it could hide what moh or the shell prints next."""
        reset = b"\x1b[0m" if self._styled else b""
        if new_line and self._mid_line:
            reset += b"\n"
        self._styled = self._mid_line = False
        with suppress(OSError):
            write_all(2 if os.isatty(2) else 1, reset)
            if new_line and self.errors_mid_line:
                self.errors_mid_line = False
                write_all(2, b"\n")


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        select.select([], [fd], [])  # Whoever made the descriptor may have left it non-blocking.
        with suppress(BlockingIOError):
            rest = rest[os.write(fd, rest) :]


def _feed(sink: int) -> None:
    with suppress(OSError):
        while select.select([0], [], []) and (data := os.read(0, _CHUNK)):
            write_all(sink, data)
    os.close(sink)


async def _feed_from_terminal(console: Console, sink: int) -> None:
    async with trio.lowlevel.FdStream(sink) as stream:
        with suppress(OSError, trio.BrokenResourceError):
            while os.tcgetpgrp(0) == os.getpgrp():  # Reading in the background would stop moh.
                await trio.lowlevel.wait_readable(0)
                async with console.turn:
                    data = os.read(0, _CHUNK) if select.select([0], [], [], 0)[0] else None
                if data == b"":
                    return
                await stream.send_all(data or b"")


class Passthrough:
    def __init__(self, console: Console, redactor: Redactor, *, stdin: int | None = None) -> None:
        """With `stdin`, the command gets that descriptor, and nothing of moh's own input."""
        self._console, self._redactor = console, redactor
        self._stdin: int | None = None
        if stdin is None:
            stdin, self._stdin = os.pipe()
        reader, their_out = large_pipe()
        self._outputs = {reader: 1}
        if os.path.sameopenfile(1, 2):  # One pipe keeps the two in order.
            their_errors = os.dup(their_out)
        else:
            reader, their_errors = large_pipe()
            self._outputs[reader] = 2
        self._errors = reader
        self.streams = (stdin, their_out, their_errors)
        self.failure: OSError | None = None  # Why output could not be passed on, unless its reader had had enough.

    @asynccontextmanager
    async def running(self, command: RunningCommand) -> AsyncIterator[None]:
        """The command must end inside. All its output has been passed on when this ends."""
        with ungrouped():
            async with trio.open_nursery() as outputs, trio.open_nursery() as typing:
                if self._stdin is not None and os.isatty(0):
                    typing.start_soon(_feed_from_terminal, self._console, self._stdin)
                elif self._stdin is not None:
                    threading.Thread(target=_feed, args=(self._stdin,), daemon=True).start()
                for reader, sink in self._outputs.items():
                    outputs.start_soon(
                        partial(trio.to_thread.run_sync, self._pass, reader, sink, command, abandon_on_cancel=True)
                    )
                yield
                typing.cancel_scope.cancel()

    def _pass(self, reader: int, sink: int, command: RunningCommand) -> None:
        """Closing the pipe early gives the command the SIGPIPE that it would get outside."""
        with suppress(trio.Cancelled, trio.RunFinishedError), open(reader, "rb", buffering=0) as pipe:
            chunks = self._watched(iter(partial(pipe.read, _CHUNK), b""), command)
            try:
                if os.isatty(sink):
                    for text in _whole_sequences(_without_keys(self._redactor, chunks, reader)):
                        trio.from_thread.run(self._console.show, sink, text)
                else:
                    for data in chunks:
                        write_all(sink, data)
                        if reader == self._errors:
                            self._console.errors_mid_line = not data.endswith(b"\n")
            except OSError as error:
                if not isinstance(error, BrokenPipeError):
                    self.failure = error

    def _watched(self, chunks: Iterator[bytes], command: RunningCommand) -> Iterator[bytes]:
        uncounted = 0
        for data in chunks:
            if (uncounted := uncounted + len(data)) >= _CHUNK:
                trio.from_thread.run_sync(command.count_output, uncounted)
                uncounted = 0
            yield data


def _without_keys(redactor: Redactor, chunks: Iterator[bytes], reader: int) -> Iterator[bytes]:
    stream, more = redactor.stream(), select.poll()
    more.register(reader, select.POLLIN)
    for data in chunks:
        yield bytes(stream.feed(data))
        if stream.is_holding and not more.poll(1000 * _HOLD_SECONDS):
            yield stream.flush()
    yield stream.flush()


def _whole_sequences(chunks: Iterator[bytes]) -> Iterator[str]:
    """As text, with no character or colour cut in two."""
    held = ""
    for piece in iterdecode(chunks, "utf-8", "replace"):
        text = held + piece
        cut = found.start() if (found := _UNFINISHED.search(text)) else len(text)
        held = text[cut:]
        yield text[:cut]
    yield held
