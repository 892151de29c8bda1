"""Joining the person's terminal to the one that `leader.py` makes in the jail.

Guarantees: the jail gets no descriptor of the person's terminal. What it prints has its keys hidden, and passes the
`EscapeFilter`. Before the person's shell has the terminal again, its modes are restored, and its input is discarded
up to the last answer that the program asked for.
Does not: do so if moh itself is killed with SIGKILL, or wait for a terminal that is silent for `_ANSWER_SECONDS`.
"""

import os
import select
import signal
import socket
import termios
import tty
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from moh.supervisor.clients.passthrough import write_all
from moh.supervisor.clients.wrap.escapes import STATUS_ANSWER, EscapeFilter
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.errors import ungrouped

_CHUNK = 1 << 16
_ANSWER_SECONDS = 2
_ERASE_BELOW = b"\x1b[J"
_GONE = (OSError, termios.error)  # Either terminal can go away at any time.


class PersonsTerminal:
    def __init__(self, redactor: Redactor) -> None:
        self._keys, self._escapes = redactor.stream(), EscapeFilter()
        self.modes = termios.tcgetattr(0)
        self._is_taken = False
        self._status_answers, self._last_read = 0, b""
        self._writing = trio.Lock()

    def take(self) -> None:
        termios.tcdrain(0)  # In the background, this stops moh until the shell has let go of the terminal.
        self.modes, self._is_taken = termios.tcgetattr(0), True
        tty.setraw(0, termios.TCSADRAIN)
        write_all(1, self._escapes.redoing().encode())

    def read(self) -> bytes:
        """What has come in, which may be nothing. Raises OSError once the terminal has gone."""
        if not select.select([0], [], [], 0)[0]:
            return b""
        if not (data := os.read(0, _CHUNK)):
            raise ConnectionResetError
        recent = self._last_read + data  # An answer can come in parts.
        self._status_answers += recent.count(STATUS_ANSWER)
        self._last_read = recent[1 - len(STATUS_ANSWER) :]
        return data

    async def show(self, data: bytes) -> None:
        with trio.CancelScope(shield=True):  # What was read from the program must not be lost.
            async with self._writing:
                # Nothing is held back, or the echo of a letter that a key begins with would be late.
                text = self._escapes.feed(bytes(self._keys.feed(data)) + self._keys.flush())
                await trio.to_thread.run_sync(write_all, 1, text.encode())

    async def suspend(self) -> None:
        """Stops moh as ctrl+z would, and returns after `fg`."""
        async with self._writing:
            self.give_back()
            os.killpg(0, signal.SIGTSTP)
            self.take()

    def start_clean_line(self) -> None:
        """A program that was ended may leave the cursor in the middle of what it drew."""
        with suppress(*_GONE):
            columns = termios.tcgetwinsize(0)[1]  # So many spaces wrap, unless the cursor is at the margin.
            write_all(1, b" " * columns + b"\r" + _ERASE_BELOW)

    def give_back(self) -> None:
        if not self._is_taken:
            return
        self._is_taken = False
        with suppress(*_GONE):
            try:
                write_all(1, self._escapes.undoing().encode())
                while self._status_answers < self._escapes.status_questions:
                    if not select.select([0], [], [], _ANSWER_SECONDS)[0]:
                        break
                    self.read()
            finally:
                termios.tcsetattr(0, termios.TCSAFLUSH, self.modes)


class Relay:
    def __init__(self, redactor: Redactor) -> None:
        self._person = PersonsTerminal(redactor)
        self._leader, theirs = socket.socketpair()
        self.leaders_stdin = theirs.detach()
        self._master: int | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The command must end inside. All its output has been shown when this ends."""
        try:
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._join, nursery)
                    yield
                    nursery.cancel_scope.cancel()
            with suppress(*_GONE):
                while self._master is not None and (data := os.read(self._master, _CHUNK)):
                    await self._person.show(data)
        finally:
            self._person.give_back()
            self._leader.close()
            if self._master is not None:
                self._person.start_clean_line()
                os.close(self._master)

    async def _join(self, nursery: trio.Nursery) -> None:
        await trio.lowlevel.wait_readable(self._leader)
        with suppress(*_GONE), trio.open_signal_receiver(signal.SIGWINCH) as resizes:
            if not (received := socket.recv_fds(self._leader, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]):
                return  # The leader did not start.
            self._master = master = received[0]
            os.set_blocking(master, False)
            self._person.take()
            termios.tcsetattr(master, termios.TCSANOW, self._person.modes)
            self._let_run(master)
            for task in (self._pass_input, self._pass_output, self._follow_stops):
                nursery.start_soon(task, master)
            async for _ in resizes:
                _copy_size(master)

    def _let_run(self, master: int) -> None:
        _copy_size(master)
        self._leader.send(b".", socket.MSG_DONTWAIT)

    async def _pass_input(self, master: int) -> None:
        with suppress(*_GONE):
            while True:
                await trio.lowlevel.wait_readable(0)
                data = self._person.read()
                while data:
                    await trio.lowlevel.wait_writable(master)
                    with suppress(BlockingIOError):
                        data = data[os.write(master, data) :]

    async def _pass_output(self, master: int) -> None:
        with suppress(*_GONE):
            while True:
                await trio.lowlevel.wait_readable(master)
                with suppress(BlockingIOError):
                    await self._person.show(_read_waiting(master))

    async def _follow_stops(self, master: int) -> None:
        with suppress(*_GONE):
            while True:
                await trio.lowlevel.wait_readable(self._leader)
                if not self._leader.recv(1):
                    return
                with suppress(BlockingIOError):  # What it printed as it stopped.
                    await self._person.show(os.read(master, _CHUNK))
                await self._person.suspend()
                self._let_run(master)


def _read_waiting(master: int) -> bytes:
    """A terminal gives 4 KB at a time, and showing so little costs more than filtering it."""
    data = os.read(master, _CHUNK)
    with suppress(OSError):  # The next read tells of it again.
        while len(data) < _CHUNK and (more := os.read(master, _CHUNK)):
            data += more
    return data


def _copy_size(master: int) -> None:
    termios.tcsetwinsize(master, termios.tcgetwinsize(0))
