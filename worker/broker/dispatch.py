"""The notification loop: one table from system call to handler.

Handlers run one at a time, so no command can change a name between another's check and its use. None of them waits
for a network, a person or a process. It hands that work to a thread, or raises `Wait` and is run again later.
"""

import errno
import sys
import threading
from collections.abc import Callable
from functools import partial

from moh.worker.broker.asks import Asks
from moh.worker.broker.execs import Execs
from moh.worker.broker.files.entries import Entries
from moh.worker.broker.files.guard import FileGuard
from moh.worker.broker.files.locks import GitLocks
from moh.worker.broker.files.lookup import Lookup
from moh.worker.broker.files.metadata import Metadata
from moh.worker.broker.files.opens import Opens
from moh.worker.broker.files.secret import SecretReads
from moh.worker.broker.files.substitutes import Substitutes
from moh.worker.broker.files.vetting import Vetting
from moh.worker.broker.files.writability import Writability
from moh.worker.broker.files.written import WrittenFiles
from moh.worker.broker.inspections import Inspections
from moh.worker.broker.mechanism import Interior
from moh.worker.broker.network.connections import Connections
from moh.worker.broker.network.unix import UnixSockets
from moh.worker.broker.openings import Openings
from moh.worker.broker.signals import Signals
from moh.worker.broker.syscall import Denied, Handler, Listener, Result, Syscall, Wait, failure, signed
from moh.worker.broker.sysv import SystemV
from moh.worker.broker.threads import HostThreads, background
from moh.worker.broker.turns import Turns
from moh.worker.broker.uplink import Uplink
from moh.worker.confine import kernel, seccomp
from moh.worker.confine.landlock import REFER_ABI
from moh.worker.confine.support import Support
from moh.worker.process.processes import Runners
from moh.worker.process.runner import LINGERING, WAS_COMMAND
from moh.worker.protocol.control import BlockReport
from moh.worker.protocol.plan import Plan
from moh.worker.record.recorder import Unrecordable

_TIDYING_SECONDS = 3


def _directly(work: Callable[[], None]) -> None:
    work()


class SyscallDispatcher:
    def __init__(
        self,
        plan: Plan,
        support: Support,
        interior: Interior,
        uplink: Uplink,
        host: HostThreads,
        runners: Runners,
        turns: Turns,
    ) -> None:
        self._uplink, self._runners, self._turns = uplink, runners, turns
        self._handling = threading.Lock()
        self._inspections = inspections = Inspections(uplink, runners)
        self._asks = asks = Asks(uplink, runners)
        lookup = Lookup(runners, inspections)
        self._openings = openings = Openings(uplink, runners, inspections)
        secret = SecretReads(plan, uplink, runners)
        written = WrittenFiles(plan, uplink, runners, secret)
        self.guard = guard = FileGuard(
            plan, interior.restrictions, lookup, runners, turns.recording, inspections, asks, openings, secret, written
        )
        self._vetting = vetting = Vetting(plan, guard, runners, uplink)
        self._locks = GitLocks(guard, runners)
        self._system_v = SystemV()
        unix = UnixSockets(plan, lookup, guard, inspections)
        reparent = _directly if support.landlock_abi >= REFER_ABI else host.run
        parts = (
            Opens(interior.restrictions, lookup, guard, vetting, self._locks, interior.terminals),
            Entries(lookup, guard, vetting, interior.mounts, reparent),
            Metadata(lookup, guard, vetting.masks),
            Substitutes(),
            Writability(interior.restrictions.bounds, lookup, guard.shared),
            Execs(plan, lookup, guard, uplink, runners, asks),
            Connections(plan, interior.network, unix, uplink, host, runners, inspections),
            interior.network,
            Signals(runners, inspections),
            self._system_v,
            self,
        )
        self._table = {kernel.syscall_number(name): each for part in parts for name, each in part.handlers().items()}

    def handlers(self) -> dict[str, Handler]:
        return {"ioctl": self._runner_says}

    def _runner_says(self, call: Syscall, fd: int, request: int, ending: int, *_: int) -> Result:
        if not self._runners.is_runner_code(call.pid):
            raise failure(errno.ENOTTY)
        if signed(request) == seccomp.STEP_INSPECTS:
            self._inspections.begin(call.pid)
            return 0
        self.guard.written.settle(wait=True)
        if not (lingering := bool(ending & LINGERING)):
            self.guard.secret.end(call.pid)
            self._inspections.end(call.pid)
            self._asks.end(call.pid)
            self._openings.end(call.pid)
            self._vetting.end(call.pid)
            self._locks.forget(call.pid)
        self._turns.step_ended(call.pid, lingering=lingering, was_command=bool(ending & WAS_COMMAND))
        return 0

    def runner_ended(self, runner: int) -> None:
        """When all its processes are dead. One of their calls may still be in a handler, so a thread waits for that."""
        tidied, dropped = threading.Event(), list[str]()

        def tidy() -> None:
            with self._handling:
                self._inspections.end(runner)
                dropped.extend(self._vetting.end(runner))
                self._locks.remove(runner)
            tidied.set()

        def report() -> BlockReport | None:
            """Holds back the news of the end. Not for ever, as a handler may be waiting to send a report."""
            tidied.wait(_TIDYING_SECONDS)
            what = f"saving {', '.join(dropped)}: the command ended before what it wrote was judged"
            text = what.encode(errors="backslashreplace").decode()
            return BlockReport(runner, text, "write it again, in the foreground") if dropped else None

        if runner in self._inspections or runner in self._vetting or runner in self._locks:
            background(tidy)
            self._uplink.post_if_any(report)
        self.guard.written.settle()
        self.guard.secret.end(runner)
        self._asks.end(runner)
        self._openings.end(runner)
        self._turns.runner_ended(runner)

    def serve(self, listener_fd: int) -> None:
        listener = Listener(listener_fd)
        while True:
            self._handle(listener.receive())

    def _handle(self, call: Syscall) -> None:
        try:
            with self._handling:
                self._vetting.settle(call)
                result = self._table[call.number](call, *call.arguments)
            call.answer(result)
        except Wait as wait:
            background(partial(self._handle_after, wait.until, call))
        except Denied as denied:
            self._uplink.blocked(self._runners.of(call.pid), denied.what, denied.remedy)
            call.answer(-errno.EACCES)
        except Unrecordable as error:
            what = f"changing a file, since undo could not record the change ({error.strerror})"
            self._uplink.blocked(self._runners.of(call.pid), what, "make room in moh's state folder")
            call.answer(-(error.errno or errno.EIO))
        except OSError as error:
            call.answer(-(error.errno or errno.EIO))
        except Exception:  # A bug in a handler refuses that one call.
            sys.excepthook(*sys.exc_info())
            call.answer(-errno.EIO)

    def _handle_after(self, until: Callable[[], object], call: Syscall) -> None:
        """The call is read and judged afresh, since anything may have changed meanwhile."""
        try:
            until()
        finally:
            call.has_waited = True
            if call.is_waiting():
                self._handle(call)

    def close(self) -> None:
        """Removes what the jail left in the places that it shares with the host."""
        self._system_v.close()
        self.guard.shared.clear()
