"""The broker's main loop: it takes the supervisor's orders, and ends what must end.

It never waits for the supervisor, so deadlines and limits hold while that is stopped.
"""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from functools import partial

from msgspec import Struct, json

from moh.worker.broker.dispatch import SyscallDispatcher
from moh.worker.broker.network.expose import Exposures
from moh.worker.broker.network.sockets import Network
from moh.worker.broker.turns import Turns
from moh.worker.broker.uplink import Uplink
from moh.worker.process import limits, processes
from moh.worker.process.limits import Watchdog
from moh.worker.process.spawner import Spawner
from moh.worker.protocol import frames
from moh.worker.protocol.control import (
    AllowChanges,
    Applied,
    BeginTurn,
    Deadline,
    EndTurn,
    Expired,
    Expose,
    GuardSecrets,
    Order,
    Permit,
    Protect,
    RunnerStarted,
    StartRunner,
)

_ORDERS = json.Decoder[Order](Order)


class _Runner(Struct, frozen=True):
    channel: int  # Held until its processes are dead, so that the supervisor can take its closing for proof.
    pidfd: int


class ControlLoop:
    def __init__(
        self,
        control: socket.socket,
        uplink: Uplink,
        spawner: Spawner,
        watchdog: Watchdog,
        exposures: Exposures,
        network: Network,
        dispatcher: SyscallDispatcher,
        turns: Turns,
    ) -> None:
        self._turns = turns
        self._control, self._uplink, self._spawner = control, uplink, spawner
        self._watchdog, self._exposures, self._network, self._dispatcher = watchdog, exposures, network, dispatcher
        self._runners: dict[int, _Runner] = {}
        self._deadlines: dict[int, float] = {}  # By runner.
        self._orders = frames.Unframer(_ORDERS)
        self._descriptors: list[int] = []  # Of the order that is being read.
        self._poll = select.poll()
        self._poll.register(control, select.POLLIN)
        self._poll.register(spawner.channel, select.POLLRDHUP)

    @property
    def runners(self) -> list[int]:
        return list(self._runners)

    def serve(self, can_signal_all: bool) -> None:
        """Returns when the supervisor has gone. `can_signal_all` is what `signals_stay_inside` said."""
        next_look = time.monotonic() + limits.PERIOD
        while True:
            now, wake = time.monotonic(), min([next_look, *self._deadlines.values()])
            ready = {fd for fd, _ in self._poll.poll(max(0.0, wake - now) * 1000)}
            if self._spawner.channel.fileno() in ready:
                return
            ended = [pid for pid, runner in self._runners.items() if {runner.channel, runner.pidfd} & ready]
            overdue = []
            if self._control.fileno() in ready:
                try:
                    self._read_order()
                except (EOFError, ConnectionError):
                    return
            else:  # Deadlines expire only when no order is waiting, since one may extend them.
                overdue = [pid for pid, at in self._deadlines.items() if at <= now and pid not in ended]
            if ended or overdue or time.monotonic() >= next_look:
                with processes.frozen_if_crowded(can_signal_all):
                    for pid in overdue:
                        self._uplink.post(Expired(pid))
                    for pid in (*ended, *overdue):
                        self._end(pid)
                    self._enforce_limits()
                next_look = time.monotonic() + limits.PERIOD

    def _read_order(self) -> None:
        """One read, since the supervisor can be stopped in the midst of a frame."""
        if order := frames.read_some(self._control, self._orders, self._descriptors):
            descriptors, self._descriptors = self._descriptors, []
            self._obey(order, descriptors)

    def _enforce_limits(self) -> None:
        if exceeded := self._watchdog.look(self._runners):
            self._uplink.post(exceeded)
            self._end(exceeded.runner)
            self._watchdog.settle()

    def _obey(self, order: Order, descriptors: list[int]) -> None:
        match order:
            case StartRunner():
                self._start_runner(descriptors)
            case Deadline():
                self._deadlines.pop(order.runner, None)
                if order.at is not None and order.runner in self._runners:
                    self._deadlines[order.runner] = order.at
            case Permit():
                self._uplink.deliver(order)
            case Expose():
                self._exposures.open(order.port, order.runner)
            case Protect():
                self._dispatcher.guard.protect(order.fence)
                self._uplink.post(Applied())
            case GuardSecrets():
                self._dispatcher.guard.secret.guard(order.paths)
                self._uplink.post(Applied())
            case AllowChanges():
                self._dispatcher.guard.inspected.allow(order.rules)
                self._uplink.post(Applied())
            case BeginTurn():
                self._turns.begin(order.name)
            case EndTurn():
                self._turns.end()

    def _start_runner(self, descriptors: list[int]) -> None:
        pid = self._spawner.start_runner(descriptors)
        channel, *streams = descriptors
        for stream in streams:
            os.close(stream)
        self._runners[pid] = runner = _Runner(channel, os.pidfd_open(pid))
        self._poll.register(runner.channel, select.POLLRDHUP)
        self._poll.register(runner.pidfd, select.POLLIN)
        self._uplink.post(RunnerStarted(pid))

    def _end(self, pid: int) -> None:
        """Ends a runner and all that it started."""
        runner = self._runners.pop(pid)
        self._deadlines.pop(pid, None)
        with suppress(ProcessLookupError):  # First, or it would report the command's death as its exit.
            signal.pidfd_send_signal(runner.pidfd, signal.SIGKILL)
        death = select.poll()
        death.register(runner.pidfd, select.POLLIN)
        death.poll()  # Its processes are the broker's children from now on, and no snapshot can miss them.
        processes.end(lambda snapshot: snapshot.below(os.getpid(), sparing=self._spawner.runners.spawner))
        self._poll.unregister(runner.channel)
        self._poll.unregister(runner.pidfd)
        os.close(runner.pidfd)
        self._dispatcher.runner_ended(pid)
        self._uplink.when_sent(self._network.free_ports)  # So they are free once it is seen to have ended.
        self._uplink.when_sent(partial(os.close, runner.channel))  # The supervisor learns why before it sees that.
