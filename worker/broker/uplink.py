"""The broker's link to the supervisor."""

import itertools
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from queue import SimpleQueue

from moh.worker.broker.threads import background
from moh.worker.protocol import frames
from moh.worker.protocol.control import Attempt, BlockReport, Dial, Handover, Permit, Report


class Uplink:
    """Any thread may use it. Reports go out in order. One that is posted goes from a thread of its own."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._outbox: deque[Callable[[], object]] = deque()
        self._posted: SimpleQueue[None] = SimpleQueue()  # One for each in the outbox.
        self._sending = threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, SimpleQueue[Permit]] = {}
        background(self._serve)

    def _serve(self) -> None:
        while True:
            self._posted.get()
            with self._sending, suppress(OSError):  # The main loop notices that the supervisor is gone.
                try:
                    self._outbox.popleft()()
                except frames.BadFrame:  # An answer to it may be awaited, so the jail must end rather than hang.
                    self._control.shutdown(socket.SHUT_RDWR)

    def post(self, report: Report) -> None:
        """Never waits. It is for reports that a command cannot pile up."""
        self.when_sent(partial(frames.send, self._control, report))

    def post_if_any(self, make: Callable[[], Report | None]) -> None:
        """As `post`, for a report that takes time to make, and may turn out to be needless."""

        def send() -> None:
            if report := make():
                frames.send(self._control, report)

        self.when_sent(send)

    def when_sent(self, work: Callable[[], object]) -> None:
        """Has this done once all the reports so far have gone out."""
        self._outbox.append(work)
        self._posted.put(None)

    def report(self, report: Report) -> None:
        """Returns when the supervisor can read it."""
        with self._sending, suppress(OSError):
            if not self._outbox:  # Waking another thread and waiting for it would cost more than the sending.
                frames.send(self._control, report)
                return
        sent = threading.Event()
        self.post(report)
        self.when_sent(sent.set)
        sent.wait()

    def hand_over(self, report: Handover, *ends: socket.socket) -> None:
        """Closes the sockets once they are sent."""

        def send() -> None:
            with ExitStack() as closing:
                frames.send(self._control, report, [closing.enter_context(end).fileno() for end in ends])

        self.when_sent(send)

    def blocked(self, runner: int | None, what: str, remedy: str) -> None:
        self.report(BlockReport(runner, what.encode(errors="backslashreplace").decode(), remedy))

    def ask(
        self,
        runner: int | None,
        host: str,
        port: int | None = None,
        address: str | None = None,
        listeners: tuple[int, ...] = (),
    ) -> Permit:
        return self.request(lambda number: Dial(number, runner, host, port, address, listeners))

    def request(self, numbered: Callable[[int], Dial | Attempt]) -> Permit:
        """Waits for the gate, which may be waiting for the person."""
        number = next(self._numbers)
        answer = self._waiting[number] = SimpleQueue()
        self.post(numbered(number))
        return answer.get()

    def deliver(self, permit: Permit) -> None:
        self._waiting.pop(permit.id).put(permit)
