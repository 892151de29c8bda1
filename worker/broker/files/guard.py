"""Putting each file call to the file policy. Every file call that the broker makes passes here first.

The policy judges names. This adds what a name does not tell: whose process or shared file it is, and its other names.
"""

import errno
import os
import re
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from moh.policy.access import Access, Cause, Denial, File, FileKind, FilePolicy, Use
from moh.policy.fence import Fence, Zone, within
from moh.policy.moves import FolderMove
from moh.policy.paths import PathRules
from moh.worker.broker.asks import Asks
from moh.worker.broker.files import bare
from moh.worker.broker.files.asked import AskedFiles
from moh.worker.broker.files.hardlinks import HardLinks, has_other_names
from moh.worker.broker.files.inspected import InspectedFiles
from moh.worker.broker.files.lookup import Lookup, Resolved, process_behind
from moh.worker.broker.files.recording import Recording
from moh.worker.broker.files.secret import SecretReads
from moh.worker.broker.files.shared import SharedFolders
from moh.worker.broker.files.written import WrittenFiles
from moh.worker.broker.inspections import Inspections
from moh.worker.broker.openings import Openings
from moh.worker.broker.syscall import Denied, Syscall, failure
from moh.worker.confine import kernel
from moh.worker.confine.restrictions import Restrictions
from moh.worker.process.processes import Runners
from moh.worker.process.trees import tree
from moh.worker.protocol.control import AttemptKind, Miss
from moh.worker.protocol.plan import Plan
from moh.worker.protocol.steps import DRAFT_SUFFIX
from moh.worker.record.recorder import How

_REQUEST_IT = (
    "request the path for one command (the bash tool's `paths`, or `moh exec --path`), and the person is asked"
)
# Programs try these unasked, and do without.
_NOT_WORTH_TELLING = re.compile(r"/__pycache__(?:/|\Z)|/hsperfdata_|^/(?:proc|sys)/|^/var/cache/fontconfig")


class FileGuard:
    def __init__(
        self,
        plan: Plan,
        restrictions: Restrictions,
        lookup: Lookup,
        runners: Runners,
        recording: Recording,
        inspections: Inspections,
        asks: Asks,
        openings: Openings,
        secret: SecretReads,
        written: WrittenFiles,
    ) -> None:
        self.secret, self.written = secret, written
        self.recording, self.inspected = recording, InspectedFiles(plan, inspections)
        self.asked = AskedFiles(plan, restrictions.bounds, asks, runners)
        self._rules, self._lookup, self._runners = plan.rules, lookup, runners
        self.policy = FilePolicy(plan.rules, plan.fence, restrictions.bounds)
        self.shared = SharedFolders(restrictions.shared, restrictions.bounds)
        reads = PathRules(plan.rules + plan.asks, plan.fence)
        self.links = HardLinks(plan.fence.project, lambda path: reads.may_deny("read", (path,)))
        self._bars_reading = reads.bars_reading
        self._inspections, self._openings = inspections, openings
        self._fence, self._protecting = plan.fence, threading.Lock()  # The fence as the supervisor last gave it.
        self._link_targets: dict[str, str] = {}  # Of the protected links that commands made unasked.
        self.drafts: set[tuple[int, int]] = set()  # The inodes that commands got in place of protected files.
        self._makers: dict[str, tuple[tuple[int, int], kernel.Identity]] = {}  # Of the files that may not be read.

    def protect(self, fence: Fence) -> None:
        with self._protecting:
            self._fence = fence
            self._link_targets = {link: to for link, to in self._link_targets.items() if os.path.islink(link)}
            self._renew_policy()

    def follow_link(self, link: str, target: str) -> None:
        """Protects the target at once. The supervisor sees the link only before the next step."""
        with self._protecting:
            self._link_targets[link] = target
            self._renew_policy()

    def unfollow_link(self, link: str) -> None:
        with self._protecting:
            if self._link_targets.pop(link, None):
                self._renew_policy()

    def _renew_policy(self) -> None:
        fence = replace(self._fence, named=(*self._fence.named, *self._link_targets.values()))
        self.policy = FilePolicy(self._rules, fence, self.policy.bounds)

    def require(self, call: Syscall, use: Use, target: Resolved) -> None:
        """Raises the refusal, or Wait if the person is to be asked."""
        if use is Use.READ:
            if self._is_plainly_readable(target):
                return
        elif use is not Use.REROUTE and self.is_plainly_changeable(target):
            return
        self._require_by_policy(call, use, target)
        self.require_consent(call, use, target)

    def _is_plainly_readable(self, target: Resolved) -> bool:
        """Most paused calls are reads of a file whose names no rule comes near."""
        if target.unlinked or self.secret.may_cover(target):
            return False
        if self._bars_reading and has_other_names(target):
            return False
        names = (target.path, *target.aliases)
        return self.policy.is_plainly_readable(names) and not self.asked.may_cover_read(names)

    def is_plainly_changeable(self, target: Resolved) -> bool:
        """Most changes are to a file that no rule comes near and no program obeys, while nothing is inspected."""
        if target.unlinked or target.nameless or self._inspections.are_under_way:
            return False
        names = (target.path, *target.aliases)
        return self._is_plain(names) and not self.asked.may_cover_change(names)

    def _is_plain(self, names: Sequence[str]) -> bool:
        return self.policy.is_plainly_changeable(names) and not bare.may_arm(names[0])

    def require_consent(self, call: Syscall, use: Use, target: Resolved, kind: AttemptKind | None = None) -> None:
        """For what the file policy allows. Raises Wait if a rule, a secret or `inspect` calls for a question."""
        if not target.nameless:
            self.asked.require(call, use, File(target.path, target.file_kind, target.aliases))
        if use is Use.READ:
            for file in self._also_read(call, target) if self.asked.has_rules else ():
                self.asked.require(call, use, file)
            self.secret.require_read(call, target)
        self.inspected.require(call, use, target, kind)

    def require_all_but_protection(self, call: Syscall, use: Use, target: Resolved) -> None:
        """For a protected file whose new content is judged instead."""
        self._require_by_policy(call, use, target, is_cleared=True)
        self.require_consent(call, use, target)

    def is_only_protected(self, call: Syscall, use: Use, target: Resolved) -> bool:
        """Whether nothing but protection refuses this use, and the person has not lifted that for the command."""
        if target.nameless or not self._is_only_protected(use, self._file(call, target)):
            return False
        return not self._openings.is_open(call, self.policy.fence.protected_root(target.path))

    def _is_only_protected(self, use: Use, file: File) -> bool:
        return bool(self._denial(use, file)) and not self._denial(use, replace(file, is_cleared=True))

    def _file(self, call: Syscall, target: Resolved, *, is_cleared: bool = False) -> File:
        kind = FileKind.EMPTY if self._is_the_commands_own(call, target) else target.file_kind
        return File(target.path, kind, target.aliases, self._access(call, target), is_cleared)

    def _require_by_policy(
        self, call: Syscall, use: Use, target: Resolved, *, is_cleared: bool = False, may_ask: bool = True
    ) -> None:
        if target.nameless or self._is_a_tools_draft(call, use, target):
            return
        if target.unlinked and target.stat and (target.stat.st_dev, target.stat.st_ino) in self.drafts:
            if (
                target.stat.st_nlink and use is not Use.READ
            ):  # It has its protected name, which this path does not show.
                raise failure(errno.EACCES)
            is_cleared = use is Use.ALTER
        self._require(use, self._file(call, target, is_cleared=is_cleared), call if may_ask else None)
        if use is Use.READ:
            for file in self._also_read(call, target):
                self._require(use, file)

    def created(self, call: Syscall, target: Resolved) -> None:
        """After a command made a new file under this name."""
        self.shared.named(target.path)
        self.written.add(call, target.path)
        may_be_denied = self.policy.rules.may_deny("read", (target.path, *target.aliases))
        unreadable = may_be_denied and not self.allows(call, Use.READ, target)
        if unreadable and (command := self._runners.command_of(call.pid)):
            self._makers[target.path] = command, kernel.identity(target.path)

    def _is_the_commands_own(self, call: Syscall, target: Resolved) -> bool:
        """A command may destroy an unreadable file that it made itself. A later one may not: the person may have
        filled it in meanwhile."""
        if target.stat is None or target.path not in self._makers:
            return False
        return self._makers[target.path] == (self._runners.command_of(call.pid), kernel.identity(target.handle))

    def allows(self, call: Syscall, use: Use, target: Resolved) -> bool:
        """By the file policy alone. Nobody is asked, and no earlier answer counts."""
        try:
            self._require_by_policy(call, use, target, may_ask=False)
        except PermissionError:
            return False
        return True

    def require_move(self, call: Syscall, old: Resolved, new: Resolved) -> None:
        if not self._is_a_tools_draft(call, Use.REMOVE, old):
            self._require_by_policy(call, Use.READ, old)
            self._require_by_policy(call, Use.REMOVE, old)
        self._require_by_policy(call, Use.PLACE, new)
        if {old.kind, new.kind} & {stat.S_IFDIR, stat.S_IFLNK}:
            self._require_by_policy(call, Use.REROUTE, old)
            self._require_by_policy(call, Use.REROUTE, new)
        if old.kind == stat.S_IFDIR:
            self.require_movable(old)
            self.require_movable(new)
            self.shared.require_all_ours(old.path)
            self._require_contents_move(call, old.path, new.path)
            self.asked.require_contents_move(call, old.path, new.path)
            self.secret.require_contents_move(call, old.path)
        self.require_consent(call, Use.READ, old)
        self.require_consent(call, Use.REMOVE, old, "move")
        self.asked.require(call, Use.PLACE, File(new.path, new.file_kind))
        # Only a plain file that takes a file's place is an edit of it.
        arriving = {stat.S_IFDIR: FileKind.FOLDER, stat.S_IFREG: new.file_kind}.get(old.kind or 0, FileKind.MISSING)
        self.inspected.require_for_name(call, Use.PLACE, File(new.path, arriving))

    def require_movable(self, folder: Resolved) -> None:
        """With or without a view, the jail's own folders stay in place as mount points do."""
        if self.policy.holds_a_root(folder.path):
            raise failure(errno.EBUSY)

    def _require_contents_move(self, call: Syscall, old: str, new: str) -> None:
        for root in self.policy.bounds.having(Access.NONE, Access.READ):
            if within(root, old) or within(root, new):
                raise self._refusal(Use.REMOVE, root, Denial(Cause.OUTSIDE))
        move = FolderMove(self.policy, old, new)
        for entry in tree(old) if move.needs_walk else ():
            if not move.may_refuse(entry.path):
                continue
            destination = move.destination(entry.path)
            if not entry.is_symlink() and self._is_plain((entry.path,)) and self._is_plain((destination,)):
                continue
            folder = os.path.dirname(destination)
            if move.can_arm and bare.is_head_of_armed(entry.path) and self.policy.guards_bare(folder):
                self._require_opened(call, Use.PLACE, File(folder, FileKind.FOLDER))
            for use, file in move.uses(entry.path, is_link=entry.is_symlink()):
                self._require(use, file, call)

    @contextmanager
    def changing(
        self, call: Syscall, use: Use, how: How, target: Resolved, *, keep_content: bool = True
    ) -> Iterator[str]:
        """For a change in place. Gives the path to make it through, which changes no name that may not be changed."""
        self.require(call, use, target)
        if use is Use.WRITE and keep_content:
            self.secret.require_partial_change(call, target)
        if not has_other_names(target):
            with self.recording.changing(call, target, how):
                yield target.handle
        elif (names := self._names_to_change(call, use, target)) is not None:
            for name in names:
                self.asked.require(call, use, File(name))
            self.inspected.require_for_names(call, use, target, names)
            with self.recording.changing_linked(call, target, how, names):
                yield target.handle
        else:
            with self.recording.replacing(call, target, how, keep_content=keep_content) as copy:
                yield copy
            self.shared.named(target.path)
        if use is Use.WRITE:
            self.written.add(call, target.path)

    def _names_to_change(self, call: Syscall, use: Use, target: Resolved) -> list[str] | None:
        """A hard-linked file's names, if all may be changed. None if this one must first get a copy of its own."""
        assert target.stat
        names = self._other_names(call, target)
        if self.links.are_foreign(target):
            self.secret.require_read(call, target)
        for name in names:  # A copy would be a way to read it.
            self._require(Use.READ, self._linked(name))
        all_allowed = not any(self._denial(use, self._linked(name)) for name in names)
        # With no fence, unknown names may change too. But a removed file's may be the one by which undo keeps it.
        may_change_unknown = not (self.policy.bounds.fenced or target.unlinked)
        if all_allowed and (len(names) == target.stat.st_nlink or may_change_unknown):
            return names
        can_copy = target.stat.st_uid == os.geteuid() and os.access(os.path.dirname(target.path), os.W_OK)
        if target.unlinked or not can_copy:
            what = f"writing {target.path}: it has another name, by a hard link, that may not be changed"
            raise Denied(what, "replace the file with a copy first")
        return None

    def _other_names(self, call: Syscall, target: Resolved) -> list[str]:
        """The names that are known of a hard-linked file. The system's are worth no survey of the project."""
        if not has_other_names(target):
            return []
        return self.links.names(call, target, may_survey=self.policy.fence.zone(target.path) is not Zone.OUTSIDE)

    def _also_read(self, call: Syscall, target: Resolved) -> list[File]:
        """The names by whose rules a read of a hard-linked file is judged too."""
        names = self._other_names(call, target) if self._bars_reading else []
        return [self._linked(name) for name in names if not self.policy.is_installed_from(name, target.path)]

    def _linked(self, name: str) -> File:
        """For one of `_other_names`. In a shared folder, only those that commands made are known."""
        return File(name, access=Access.WRITE if self.shared.holds(name) else None)

    def _is_a_tools_draft(self, call: Syscall, use: Use, target: Resolved) -> bool:
        """A file tool writes a draft and renames it. The draft is judged by the name that it is then given."""
        if not target.path.endswith(DRAFT_SUFFIX):
            return False
        drafting = use in (Use.ALTER, Use.REMOVE) or (use is Use.WRITE and target.stat is None)
        return drafting and self._runners.is_runner_code(call.pid)

    def _access(self, call: Syscall, target: Resolved) -> Access | None:
        path = target.path
        if within(path, "/proc"):
            if (pid := process_behind(path)) is None:
                return Access.READ
            return Access.WRITE if self._lookup.may_access_process(call, pid) else Access.NONE
        return self.shared.access(target) if self.shared.holds(path) else None

    def _denial(self, use: Use, file: File) -> Denial | None:
        if denial := self.policy.denial(use, file):
            return denial
        return Denial(Cause.PROTECTED) if not file.is_cleared and bare.would_arm(self.policy, use, file) else None

    def _require(self, use: Use, file: File, asker: Syscall | None = None) -> None:
        """With `asker`, the person may lift the file's protection for that call's command."""
        if not (denial := self._denial(use, file)):
            return
        if not (asker and self._is_only_protected(use, file)):
            raise self._refusal(use, file.path, denial)
        self._require_opened(asker, use, file)

    def _require_opened(self, call: Syscall, use: Use, file: File) -> None:
        root = self.policy.fence.protected_root(file.path)
        if "/__pycache__/" in f"{file.path}/" and not self._openings.is_open(call, root):
            raise failure(errno.EACCES)  # Python does without, so it is worth no question.
        is_folder = root != file.path or use is Use.MAKE_FOLDER or file.kind is FileKind.FOLDER
        if not self._openings.ask(call, root, is_folder=is_folder):
            raise self._refusal(use, file.path, Denial(Cause.PROTECTED))

    def _refusal(self, use: Use, path: str, denial: Denial) -> OSError:
        doing = f"{'reading' if use is Use.READ else 'writing'} {path}"
        if rule := denial.rule:
            if denial.cause is Cause.UNREADABLE:
                return Denied(f"{doing}: it would destroy what {rule.text} ({rule.source}) keeps unread", _REQUEST_IT)
            return Denied(f"{doing}: denied by {rule.text} ({rule.source})", f"only {rule.keeper} can change that rule")
        if denial.cause is Cause.PROTECTED:
            who = self.policy.fence.who_obeys(path)
            return Denied(f"{doing}: protected, as {who} obeys it outside the sandbox", _REQUEST_IT)
        if _NOT_WORTH_TELLING.search(path):
            return failure(errno.EACCES)
        if self.shared.holds(path):
            remedy = "add it to sandbox.read in the settings" if use is Use.READ else _REQUEST_IT
            return Denied(f"{doing}: outside the sandbox's fence", f"use $TMPDIR, or {remedy}")
        if os.path.exists(path) and (use is Use.READ or stat.S_ISCHR(os.stat(path).st_mode)):
            return Denied(path, Miss.REFUSED)
        return Denied(f"writing {path}: outside the sandbox's fence", _REQUEST_IT)
