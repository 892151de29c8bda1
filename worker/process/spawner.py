"""The spawner: a child of the broker that gives up the broker's rights, loads the filter, and then starts runners."""

import array  # noqa: F401  (socket.send_fds would load it under the filter, before anyone answers paused calls.)
import os
import signal
import socket
from functools import partial

from moh.policy.fence import within
from moh.worker.confine import landlock, privileges, seccomp
from moh.worker.confine.restrictions import Restrictions, pauses_execs
from moh.worker.confine.support import Support
from moh.worker.process import limits, processes, runner
from moh.worker.process.finder import Finder
from moh.worker.process.processes import Runners
from moh.worker.process.runner import Steps
from moh.worker.protocol import frames
from moh.worker.protocol.plan import Plan

_NO_ACCESS = b"no access"


class Spawner:
    """The public methods are for the broker, and the private ones run in the child."""

    runners: Runners

    def __init__(self, plan: Plan, support: Support, restrictions: Restrictions, steps: Steps) -> None:
        self._plan, self._support, self._restrictions, self._steps = plan, support, restrictions, steps
        self._for_runners = landlock.for_runners(restrictions, support)
        self._for_commands = landlock.for_commands(support)
        self.channel, self._to_broker = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._badge = socket.socket(socket.AF_UNIX).detach()

    def fork(self) -> None:
        self.runners = Runners(processes.fork(self._run), self._badge)
        self._to_broker.close()

    def wait_until_confined(self) -> list[int]:
        """Returns the filter's listener, if it has one."""
        message, listeners, _, _ = socket.recv_fds(self.channel, 16, 1)
        if message == _NO_ACCESS:
            raise PermissionError(
                f"{self._plan.cwd} cannot be read from inside. Run as its owner, since root's powers are dropped; or, "
                f"if Landlock does not work on its file system ({_file_system_of(self._plan.cwd)}), move it to "
                "a Linux disk."
            )
        if not message:  # The child has written why to stderr, where the supervisor reads the last line.
            os._exit(1)
        self.runners.finder = int(message)
        return listeners

    def start_runner(self, descriptors: list[int]) -> int:
        """Takes its channel to the supervisor and its commands' three streams. Returns its pid."""
        socket.send_fds(self.channel, [b"+"], descriptors)
        return int(self.channel.recv(16))

    def _run(self) -> None:
        plan, broker = self._plan, self._to_broker
        privileges.drop()  # The broker may have kept one.
        processes.close_all_but(broker.fileno(), self._badge, self._for_runners, self._for_commands)
        limits.set_backstops(plan.limits)
        os.environ.clear()
        os.environ.update(self._restrictions.env)
        landlock.enter(self._for_runners)
        if not _can_enter(plan.cwd):
            broker.send(_NO_ACCESS)
            return
        rules, finder = self._filter_rules(), None
        if Finder.is_of_use(plan, self._support, self._restrictions):
            finder = Finder(plan, self._restrictions, rules, self._steps.start_ripgrep)
        listeners = seccomp.load(seccomp.program(rules), listener=self._support.listener)
        socket.send_fds(broker, [b"%d" % (finder.pid if finder else 0)], listeners)
        for listener in listeners:
            os.close(listener)  # Whoever holds it can answer in the broker's place.

        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        serve = partial(runner.serve, plan, self._steps, finder, partial(landlock.enter, self._for_commands), broker)
        while descriptors := socket.recv_fds(broker, 1, frames.MAX_DESCRIPTORS)[1]:
            pid = processes.fork(partial(serve, *descriptors))
            for fd in descriptors:
                os.close(fd)
            broker.send(b"%d" % pid)

    def _filter_rules(self) -> list[seccomp.FilterRule]:
        scoped = self._support.landlock_abi >= landlock.SCOPE_ABI
        rules = [*seccomp.refusals(scoped=scoped), *self._restrictions.refusals]
        if self._support.listener:
            rules += [*seccomp.pauses(scoped=scoped, execs=pauses_execs(self._plan)), *self._restrictions.pauses]
        return rules


def _can_enter(cwd: str) -> bool:
    """It really opens the folder, since Landlock's grants have no effect on some file systems."""
    try:
        os.chdir(cwd)
        if cwd != "/":
            os.close(os.open(".", os.O_RDONLY))
    except PermissionError:
        return False
    return True


def _file_system_of(path: str) -> str:
    import psutil  # It is slow to load, and only this error needs it.

    mounts = [mount for mount in psutil.disk_partitions(all=True) if within(path, mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
