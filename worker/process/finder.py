"""Searching the project without a pause at each file, where the filter would otherwise pause every read.

The finder is started before the filter is loaded, and does one thing for a runner: it starts ripgrep.
Each ripgrep gets a Landlock domain that holds only the system and the project's files that are neither
denied nor secret, so no link or rename leads it to one. Every call that would be paused, but for
opening a file to read it, is refused.
Not covered: a denied file that the host creates during the search. Its name keeps it out of the result.
"""

import os
import select
import signal
import socket
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from subprocess import Popen

from msgspec import json

from moh.policy.access import Access, Actor, File, FilePolicy, Use
from moh.policy.fence import within
from moh.policy.patterns import Paths
from moh.policy.rules import Effect, folder_of
from moh.worker.confine import kernel, landlock, seccomp
from moh.worker.confine.restrictions import Restrictions
from moh.worker.confine.seccomp import FilterRule
from moh.worker.confine.support import Support
from moh.worker.process import processes
from moh.worker.protocol.plan import Plan
from moh.worker.protocol.steps import Search

StartRipgrep = Callable[[Search, Plan, int, int], Popen[bytes]]


class RemoteProcess:
    """A ripgrep that the finder runs. It also ends when the runner that holds this does."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line

    def kill(self) -> None:
        self._line.shutdown(socket.SHUT_WR)

    def wait(self) -> int:
        with self._line:
            return int(self._line.recv(16) or -signal.SIGKILL)


class Finder:
    def __init__(self, plan: Plan, restrictions: Restrictions, rules: list[FilterRule], start: StartRipgrep) -> None:
        """Forks the finder. `rules` are those of the filter that the spawner is about to load."""
        self._plan, self._restrictions, self._rules, self._start_ripgrep = plan, restrictions, rules, start
        self._requests, self._inbox = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.pid = processes.fork(self._serve)
        self._inbox.close()

    @staticmethod
    def is_of_use(plan: Plan, support: Support, restrictions: Restrictions) -> bool:
        """Not where it would gain nothing, nor where Landlock could not hold it to the rules."""
        gains = restrictions.pauses_reads and plan.fence.project in plan.writable and not plan.granted
        can_run = bool(support.listener and support.landlock_abi and plan.ripgrep)
        return gains and can_run and not _denies_system_files(plan, restrictions)

    def start(self, request: Search, stdout: int, stderr: int) -> RemoteProcess | None:
        """For a runner. None if it should start ripgrep itself."""
        worth_a_survey = request.pattern is not None and os.path.isdir(request.path)
        if within(request.path, self._plan.fence.project) and (self._restrictions.landlock_suffices or worth_a_survey):
            ours, theirs = socket.socketpair()
            with theirs, suppress(ConnectionError):
                socket.send_fds(self._requests, [json.encode(request)], [theirs.fileno(), stdout, stderr])
                return RemoteProcess(ours)
            ours.close()
        return None

    def _serve(self) -> None:
        processes.close_all_but(self._inbox.fileno())
        while (received := socket.recv_fds(self._inbox, 1 << 17, 3))[0]:
            reply_fd, stdout, stderr = received[1]
            started: list[Popen[bytes]] = []
            # Landlock and seccomp restrict a thread for good, so ripgrep is started from one that then ends.
            request = json.decode(received[0], type=Search)
            starter = threading.Thread(target=self._start_confined, args=(request, stdout, stderr, started.append))
            starter.start()
            starter.join()
            os.close(stdout)
            os.close(stderr)
            with socket.socket(fileno=reply_fd) as line, suppress(ConnectionError):
                for process in started:
                    line.send(b"%d" % _wait_or_kill(process, line))

    def _start_confined(self, request: Search, stdout: int, stderr: int, keep: Callable[[Popen[bytes]], None]) -> None:
        if not self._restrictions.landlock_suffices:
            ruleset = kernel.landlock_ruleset(landlock.READ_FILE, 0, 0)
            for path in self._readable():
                _grant(ruleset, path)
            landlock.enter(ruleset)
            os.close(ruleset)
        seccomp.load(self._filter, listener=False)
        keep(self._start_ripgrep(request, self._plan, stdout, stderr))

    @cached_property
    def _filter(self) -> bytes:
        return seccomp.program(seccomp.only_reading(self._rules))

    def _readable(self) -> Iterator[str]:
        plan = self._plan
        policy = FilePolicy(plan.rules + plan.asks, plan.fence, self._restrictions.bounds)

        def is_denied(path: str) -> bool:
            return policy.denial(Use.READ, File(path, access=Access.READ), Actor.TOOL) is not None

        for root in _system(plan, self._restrictions):
            yield from landlock.around(root, list(plan.writable))
        trees = [root for root in plan.writable if root != plan.fence.private_home]
        unread = [*plan.masked, *(os.fsdecode(path).rstrip("/") for path in plan.secret_files)]
        hidden = [*policy.bounds.having(Access.NONE), *unread]
        survey = _Survey(is_denied, hidden, unread)
        if policy.rules.bars_reading:
            parts = [part for root in trees for part in survey.parts(root)]
        else:  # All that must be left out is known, which spares a look at every file.
            parts = [part for root in trees for part in landlock.around(root, hidden)]
        if survey.find_hard_links():
            parts = [part for root in trees for part in survey.parts(root)]
        yield from parts
        ignores = (f"{plan.fence.private_home}/{name}" for name in (".gitconfig", ".gitignore"))
        yield from (path for path in ignores if os.path.isfile(path) and not is_denied(path))


class _Survey:
    """Landlock only grants, so a folder with a denied file anywhere below it is granted entry by entry."""

    def __init__(self, is_denied: Callable[[str], object], hidden: list[str], denied: list[str]) -> None:
        self._is_denied, self._hidden = is_denied, set(hidden)
        self._denied = list(denied)
        self._linked: set[int] = set()

    def parts(self, folder: str) -> list[str]:
        """Just the folder, if all in it may be read."""
        parts, whole = [], True
        try:
            for entry in list(os.scandir(folder)):
                if (path := entry.path) in self._hidden or (self._linked and entry.inode() in self._linked):
                    whole = False
                elif entry.is_dir(follow_symlinks=False):
                    parts += (inside := self.parts(path))
                    whole &= inside == [path]
                elif self._is_denied(path):
                    self._denied.append(path)
                    whole = False
                else:
                    parts.append(path)
        except (OSError, RecursionError):
            return []
        return [folder] if whole else parts

    def find_hard_links(self) -> bool:
        """Whether a denied file has other names, by hard links. From now on they are left out too."""
        for path in self._denied:
            with suppress(OSError):
                if (status := os.lstat(path)).st_nlink > 1:
                    self._linked.add(status.st_ino)
        return bool(self._linked)


def _system(plan: Plan, restrictions: Restrictions) -> list[str]:
    """What ripgrep needs to start is somewhere in these."""
    return [
        root
        for root in restrictions.bounds.having(Access.READ)
        if root in restrictions.bounds.system and not within(root, plan.fence.project)
    ]


def _denies_system_files(plan: Plan, restrictions: Restrictions) -> bool:
    """A glob that matches at any depth does not apply to them."""
    patterns = [rule.pattern for rule in plan.rules + plan.asks if rule.tool == "read" and rule.effect is Effect.DENY]
    folders = [
        folder_of(each, plan.fence) for each in patterns if isinstance(each, Paths) and each.anchor != "anywhere"
    ]
    outside = [folder for folder in folders if not within(folder, plan.fence.project)]
    return any(
        within(folder, root) or within(root, folder) for folder in outside for root in _system(plan, restrictions)
    )


def _grant(ruleset: int, path: str) -> None:
    with suppress(OSError):  # It is gone, or it is a link now.
        fd = kernel.pin(path)
        try:
            if stat.S_IFMT(os.fstat(fd).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
                kernel.landlock_grant(ruleset, fd, landlock.READ_FILE)
        finally:
            os.close(fd)


def _wait_or_kill(process: Popen[bytes], line: socket.socket) -> int:
    """Waits until it ends, or until the runner hangs up."""
    ended = os.pidfd_open(process.pid)
    select.select([ended, line.fileno()], [], [])
    os.close(ended)
    process.kill()
    return process.wait()
