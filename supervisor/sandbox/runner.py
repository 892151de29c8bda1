"""A process in a jail that does one step at a time.

Guarantees: `Runner.send` is the only code that writes a request to a worker. It uses up a clearance, which must be
for a jail like the runner's. A reply that is malformed or out of turn ends the worker.
"""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress

import trio
from msgspec import json

from moh.supervisor.gate.clearance import Clearance, NotCleared, R
from moh.supervisor.gate.step import Step, StepFailed
from moh.supervisor.sandbox.capture import Capture
from moh.supervisor.sandbox.channel import Channel, ProtocolBroken, WorkerLost
from moh.supervisor.sandbox.jail import END_SECONDS, Jail, RunnerState
from moh.worker.protocol.steps import Failed, StepReply, StepRequest

_REPLIES = json.Decoder[StepReply](StepReply)


class Runner(RunnerState):
    def __init__(self, jail: Jail, channel: Channel[StepReply], step: Step, capture: Capture | None) -> None:
        super().__init__(jail, step, channel.hang_up)
        self._channel, self._capture = channel, capture
        self.open = True
        self.reusable = capture is not None and jail.started_for is None  # If not, it ends with its step.

    async def send(self, clearance: Clearance[StepRequest]) -> None:
        if clearance.step is not self.step:
            raise NotCleared
        self.jail.redeem_here(clearance)
        if clearance.change_rules is not None:
            await self.jail.allow_changes(clearance.change_rules)
        await self._channel.send(clearance.request)

    async def receive(self, *expected: type[R]) -> R:
        try:
            reply = await self._channel.receive()
        except ProtocolBroken as broken:
            raise self.jail.abort(str(broken)) from None
        self.jail.drain_reports()  # The worker sends a step's reports before its reply.
        if isinstance(reply, Failed):
            raise StepFailed(reply.why)
        if not isinstance(reply, expected):
            raise self.jail.abort("it sent the wrong kind of reply")
        return reply

    def is_idle(self) -> bool:
        with suppress(WorkerLost):
            if self._channel.poll() is None:
                return self.open and self.jail.alive
            self.jail.abort("it spoke out of turn")
        return False

    def output(self) -> bytearray:
        return self._capture.take() if self._capture else bytearray()

    async def await_output(self) -> None:
        if self._capture:
            await self._capture.await_output()
        else:
            await trio.sleep_forever()

    def count_output(self, size: int) -> None:
        self.step.output_size += size
        if self.step.output_size > (limit := self.jail.plan.limits.output_mb) << 20:
            self.exceed("outputMb", limit)

    async def ended(self) -> None:
        """Returns when none of the runner's processes is left."""
        with suppress(WorkerLost):
            while True:
                await self._channel.receive()

    async def close(self) -> None:
        """Ends the runner's processes, and waits until they are gone."""
        if not self.open:
            return
        self.open = False
        self.step.withdraw_questions()
        self._channel.hang_up()
        with trio.move_on_after(END_SECONDS, shield=True) as waiting:
            await self.ended()
        if waiting.cancelled_caught:
            self.jail.abort("it did not end a command")
        self._channel.close()
        self.gone.set()
        self.jail.drain_reports()
        await self.jail.forget(self)


async def start_runner(jail: Jail, step: Step, streams: Sequence[int] | None = None) -> Runner:
    """`streams` are its commands' stdin, stdout and stderr, and are closed here. Without them, it captures."""
    capture = None if streams else Capture(jail.context.redactor)
    streams = capture.streams if capture else streams or ()
    ours, theirs = socket.socketpair()
    runner = Runner(jail, Channel(ours, _REPLIES), step, capture)
    if capture:

        def on_output(size: int, text: str) -> None:
            runner.count_output(size)
            jail.context.observer.output(runner.step, text)

        jail.context.nursery.start_soon(capture.pump, on_output)
    with theirs:
        await jail.admit(runner, [theirs.fileno(), *streams])
    for stream in streams:
        os.close(stream)
    return runner
