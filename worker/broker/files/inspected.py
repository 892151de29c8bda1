"""Holding a command under `inspect` to the changes that it may make. The file policy has allowed each of these."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress

from moh.policy import inspection as policy
from moh.policy.access import File, FileKind, Use
from moh.policy.inspection import InspectPolicy
from moh.policy.rules import Rule
from moh.worker.broker.files.asked import attempt_kind
from moh.worker.broker.files.lookup import Resolved, process_behind
from moh.worker.broker.inspections import Inspection, Inspections
from moh.worker.broker.syscall import Syscall, failure
from moh.worker.protocol.control import AttemptKind
from moh.worker.protocol.plan import Plan

_DRAFT = re.compile(r"/(?:sed|XX)[A-Za-z0-9]{6}\Z")


class InspectedFiles:
    def __init__(self, plan: Plan, inspections: Inspections) -> None:
        self._plan, self._inspections = plan, inspections
        self.allow(())

    def allow(self, rules: Iterable[Rule]) -> None:
        self._policy = InspectPolicy(rules, self._plan.fence, self._plan.writable)

    def require(self, call: Syscall, use: Use, target: Resolved, kind: AttemptKind | None = None) -> None:
        if use in (Use.READ, Use.REROUTE) or target.nameless or not self._inspections.are_under_way:
            return
        if (pid := process_behind(target.path)) is not None:
            self._inspections.require_own_process(call, pid, "contact")
        if use is Use.WRITE and target.stat and target.kind == stat.S_IFIFO:
            self._inspections.require_own(call, (target.stat.st_dev, target.stat.st_ino), f"the pipe {target.path}")
        self.require_for_name(call, use, File(target.path, target.file_kind), kind)

    def require_for_name(self, call: Syscall, use: Use, file: File, kind: AttemptKind | None = None) -> None:
        if not (self._policy.lasts(file.path) and (inspection := self._inspections.of(call))):
            return
        if policy.may_be_by_product(use, file) and policy.is_by_product(file.path, _argv(call)):
            raise failure(errno.EACCES)
        if self._policy.lets(use, file) or file.path in inspection.own:
            return
        if file.kind is FileKind.MISSING and use is Use.WRITE and _DRAFT.search(file.path):
            self._require_for_draft(call, inspection, file.path)
            return
        is_folder = use is Use.MAKE_FOLDER or file.kind is FileKind.FOLDER
        self._inspections.ask(inspection, kind or attempt_kind(use, file), file.path, is_folder=is_folder)

    def _require_for_draft(self, call: Syscall, inspection: Inspection, draft: str) -> None:
        """`sed -i` and `perl -i` write a draft beside the file that they have open. It is judged as that file."""
        beside = [path for path in _open_files(call) if os.path.dirname(path) == os.path.dirname(draft)]
        if not beside:
            self._inspections.ask(inspection, "create", draft)
        if not self._policy.lets(Use.WRITE, File(beside[-1])):
            self._inspections.ask(inspection, "change", beside[-1])
        inspection.own.add(draft)

    def require_for_names(self, call: Syscall, use: Use, target: Resolved, names: Sequence[str]) -> None:
        """A change in place shows under each of a file's names, also those that are not known."""
        if target.stat and (inspection := self._inspections.of(call)):
            for name in names:
                self.require_for_name(call, use, File(name))
            if len(set(names)) < target.stat.st_nlink:
                self._inspections.ask(inspection, "change", target.path)

    def may_link(self, call: Syscall, source: Resolved) -> bool:
        return self._policy.lets(Use.WRITE, File(source.path)) or not self._inspections.of(call)

    def made_pipe(self, call: Syscall, path: str) -> None:
        if self._inspections.are_under_way and stat.S_ISFIFO((status := os.lstat(path)).st_mode):
            self._inspections.made(call, (status.st_dev, status.st_ino))


def _argv(call: Syscall) -> list[str]:
    """With the program's real path first, as a script's name would hide its interpreter."""
    with open(f"/proc/{call.pid}/cmdline", errors="surrogateescape") as file:
        return [os.readlink(f"/proc/{call.pid}/exe"), *file.read(1 << 16).split("\0")[1:]]


def _open_files(call: Syscall) -> list[str]:
    """The regular files, in the order of their descriptors."""
    table, paths = f"/proc/{call.pid}/fd", []
    for fd in sorted(os.listdir(table), key=int):
        with suppress(OSError):
            if os.path.isfile(f"{table}/{fd}"):
                paths.append(os.readlink(f"{table}/{fd}"))
    return paths
