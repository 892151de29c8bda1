"""A runner: takes one request at a time from the supervisor, has the steps do it, and sends one reply."""

import fcntl
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from subprocess import Popen
from typing import Protocol

import prctl
from msgspec import Struct, json

from moh.worker.confine import seccomp
from moh.worker.process.finder import Finder
from moh.worker.process.shell import WaitingShell
from moh.worker.protocol import frames
from moh.worker.protocol.plan import Plan
from moh.worker.protocol.steps import Exited, RunShell, Search, StepReply, StepRequest

_REQUESTS = json.Decoder[StepRequest](StepRequest)
LINGERING, WAS_COMMAND = 1, 2  # The bits that come with STEP_ENDED.


class StepContext(Struct, frozen=True):
    plan: Plan
    shell: WaitingShell
    finder: Finder | None
    channel: socket.socket  # To the supervisor.


class Steps(Protocol):
    """The code that runs confined. It is passed in, so that what confines it does not import it."""

    def perform(self, context: StepContext, request: StepRequest) -> StepReply | None:
        """None if the step took over the channel, and is done with it."""

    def start_ripgrep(self, request: Search, plan: Plan, stdout: int, stderr: int) -> Popen[bytes]: ...


def serve(
    plan: Plan,
    steps: Steps,
    finder: Finder | None,
    enter_command_domain: Callable[[], None],
    broker: socket.socket,
    channel: int,
    *streams: int,
) -> None:
    broker.close()
    for fd in (channel, *streams):
        os.set_inheritable(fd, False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    prctl.set_child_subreaper(1)
    shell = WaitingShell(plan.shell, streams, enter_command_domain)
    context = StepContext(plan, shell, finder, socket.socket(fileno=channel))
    with suppress(EOFError, ConnectionError):
        while True:
            shell.prepare()
            request = frames.receive(context.channel, _REQUESTS)[0]
            if isinstance(request, RunShell) and request.inspect:
                fcntl.ioctl(channel, seccomp.STEP_INSPECTS)  # If no broker hears it, this raises and nothing runs.
            if (reply := steps.perform(context, request)) is None:
                return None
            lingering = isinstance(reply, Exited) and reply.lingering
            ending = (LINGERING if lingering else 0) | (WAS_COMMAND if isinstance(reply, Exited) else 0)
            with suppress(OSError):  # Where calls cannot be paused, nothing is recorded.
                fcntl.ioctl(channel, seccomp.STEP_ENDED, ending)
            frames.send(context.channel, reply)
            if lingering:
                return shell.wait_for_the_rest()
