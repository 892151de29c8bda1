"""Changing a protected file with no question, where its new content gives nothing new to obey.

That is content which the file has or had, content that was committed before the conversation began, git-lfs's own
hooks, and git settings or a to-do list that name no program. At a rename the content is known. An open gets a draft
with no name instead, which is judged once it is closed: at the command's next paused call, or at its end.

Guarantees: content lies under a protected name only after it was judged, or the person said yes. A command whose
draft is refused believes that it was saved, so it gets no further call through, and is ended. The old content stays.
Does not: fail the write to a draft that is then refused, or show a draft to a read before it is judged.
"""

import errno
import os
import stat
from collections import defaultdict
from contextlib import ExitStack, suppress

from msgspec import Struct

from moh.policy import gitconfig, obeyed
from moh.policy.access import Access, Use
from moh.worker.broker.attempts import UNSENT, wait_for_gate
from moh.worker.broker.files import bare, objects, symlinks
from moh.worker.broker.files.drafts import is_closed, without_set_id
from moh.worker.broker.files.guard import FileGuard
from moh.worker.broker.files.history import CommittedFiles
from moh.worker.broker.files.lookup import FolderEntry, Resolved, entry_at, reopen, self_path
from moh.worker.broker.files.masks import Masks
from moh.worker.broker.files.recording import Author
from moh.worker.broker.files.umask import with_umask
from moh.worker.broker.syscall import Denied, Syscall, failure
from moh.worker.broker.uplink import Uplink
from moh.worker.process.processes import Runners
from moh.worker.protocol.control import Attempt
from moh.worker.protocol.plan import Plan
from moh.worker.record.recorder import How

_MAX_CONTENT, _MAX_DRAFTS, _MAX_REMEMBERED = 1 << 20, 64, 64 << 20


class _Draft(Struct, frozen=True):
    runner: int
    path: str
    fd: int  # Open for reading.


class _Removed(Struct, frozen=True):
    """A file that may have been removed only to make way for a draft."""

    pid: int
    content: bytes
    mode: int


class Vetting:
    def __init__(self, plan: Plan, guard: FileGuard, runners: Runners, uplink: Uplink) -> None:
        self._guard, self._runners, self._uplink = guard, runners, uplink
        self._refuses_overwrites = plan.refuses_overwrites
        self._history = CommittedFiles(plan.fence.git_dirs, plan.tips)
        self.masks = Masks(plan.masked, self._write_in_place)
        self._drafts: list[_Draft] = []
        self._refused: dict[int, str] = {}  # The path of the draft that each runner is being ended for.
        self._removed: dict[int, dict[str, _Removed]] = {}  # By runner, and then by path.
        self._former: defaultdict[str, set[bytes]] = defaultdict(set)  # The contents that each path has had.
        self._remembered = 0  # Bytes.

    def save(self, call: Syscall, source: FolderEntry, target: FolderEntry) -> bool:
        """Does the work of a rename onto a protected file, if the new content needs no question.

        So too onto a git config that must get back its credentials, or a note of a new remote.
        """
        guard = self._guard
        if not (source.kind == stat.S_IFREG and target.kind in (None, stat.S_IFREG) and source.path != target.path):
            return False
        assert source.stat
        is_protected = guard.is_only_protected(call, Use.PLACE, target)
        is_config = self.masks.holds_config(target) or self._is_main_config(target)
        if not (is_protected or (is_config and guard.allows(call, Use.READ, target))):
            return False
        for use, file in ((Use.READ, source), (Use.REMOVE, source), (Use.READ, target)):
            guard.require(call, use, file)
        if len(written := _content(source)) > _MAX_CONTENT or self.masks.holds(source):
            return False
        content = self.masks.restored(target, written)
        is_accepted = is_protected and self._accepts(target, content)
        if self._is_main_config(target):
            noted = gitconfig.with_new_remotes_noted(os.fsdecode(_content(target)), os.fsdecode(content))
            content = os.fsencode(noted)
        if not is_accepted:
            if content == written:
                return False
            guard.require_move(call, source, target)
        if target.stat is None or content != _content(target):
            guard.require_all_but_protection(call, Use.WRITE, target)
            # A copy, since the caller may still hold its file open for writing.
            self._write(call, target, content, (target.stat or source.stat).st_mode)
        with guard.recording.changing(call, source, How.REMOVE):
            os.unlink(source.name, dir_fd=source.folder)
        return True

    def _is_main_config(self, file: Resolved) -> bool:
        fence = self._guard.policy.fence
        folder, _, name = file.path.rpartition("/")
        return name == "config" and folder in (*fence.git_dirs[:1], f"{fence.project}/.git")

    def clears_removal(self, call: Syscall, entry: FolderEntry) -> bool:
        """A removal gives nothing to run, but could switch a check off. git removes a file before it writes it anew,
        and so does husky with its own. Below the top, a whole folder must be removable."""
        fence, path = self._guard.policy.fence, entry.path
        if not fence.settings_root(path):
            return False
        is_at_top = obeyed.is_at_top(path.removeprefix(fence.project)) or fence.is_named(path)
        is_free = not is_at_top or path.endswith("/.husky/_/husky.sh")
        if not (is_free or (self._is_git(call) and self._can_git_restore(entry))):
            return False
        if (content := self._remember(entry)) is not None and entry.stat and (runner := self._runners.of(call.pid)):
            removed = self._removed.setdefault(runner, {})
            # `git checkout --merge` replaces a file twice. The first time, it held the person's edit.
            earlier = removed.get(path)
            if not earlier or earlier.pid != call.pid or self._is_committed(path, earlier.content):
                removed[path] = _Removed(call.pid, content, entry.stat.st_mode)
        return True

    def _can_git_restore(self, entry: FolderEntry) -> bool:
        """Whether git tracks it or has its content, as after `git stash -u`. Not so with what `git clean` removes."""
        if entry.kind not in (stat.S_IFREG, stat.S_IFLNK):
            return True
        fence = self._guard.policy.fence
        is_link = entry.kind == stat.S_IFLNK
        content = os.fsencode(os.readlink(entry.name, dir_fd=entry.folder)) if is_link else _content(entry)
        name = os.fsencode(entry.path.removeprefix(f"{fence.project}/"))
        return objects.has_blob(fence.git_dirs, content) or objects.is_in_index(fence.git_dirs, name)

    def cleared_link_target(self, call: Syscall, entry: FolderEntry, text: str) -> str | None:
        """Where this new link leads, if it is protected and may be made all the same."""
        if not (self._guard.is_only_protected(call, Use.PLACE, entry) and self._is_git(call)):
            return None
        return symlinks.safe_target(self._guard.policy.fence, self._history, entry.path, text)

    def clears_folder(self, call: Syscall, entry: FolderEntry) -> bool:
        """Whether this folder may be made. Empty, it is nothing to obey."""
        fence = self._guard.policy.fence
        return bool(fence.settings_root(entry.path)) and (not fence.git_obeys(entry.path) or self._is_git(call))

    def open_draft(self, call: Syscall, target: Resolved, flags: int, mode: int) -> int | None:
        """Gives the caller a draft in place of a protected file, if its content may turn out to need no question."""
        guard = self._guard
        if flags & (os.O_ACCMODE | os.O_APPEND) != os.O_WRONLY or not self._may_be_known(call, target):
            return None
        if len(self._drafts) >= _MAX_DRAFTS or not guard.is_only_protected(call, Use.WRITE, target):
            return None
        if target.stat and not os.access(target.handle, os.W_OK):
            raise failure(errno.EACCES)
        if not guard.allows(call, Use.READ, target) or (runner := self._runners.of(call.pid)) is None:
            return None
        with suppress(OSError), ExitStack() as stack:  # Not every file system has unnamed files and leases.
            entry = stack.enter_context(entry_at(target.path))
            unnamed = os.O_TMPFILE | os.O_WRONLY
            writer = with_umask(call, os.open, ".", unnamed, without_set_id(mode), dir_fd=entry.folder)
            stack.callback(os.close, writer)
            stack.callback(os.close, reader := reopen(self_path(writer), os.O_RDONLY))
            if not flags & os.O_TRUNC:
                os.pwrite(writer, _content(target), 0)
            if is_closed(reader):
                return None
            number = call.add(writer, flags)
            self._drafts.append(_Draft(runner, target.path, os.dup(reader)))
            guard.drafts.add(_inode(reader))
            return number
        return None

    def settle(self, call: Syscall) -> None:
        """Judges the drafts that the caller's command has closed. Raises Wait for the person, or the command's end."""
        if not self._drafts or (runner := self._runners.of(call.pid)) is None:
            return
        for draft in [each for each in self._drafts if each.runner == runner and is_closed(each.fd)]:
            if runner in self._refused:
                break
            try:
                with entry_at(draft.path) as target:
                    self._settle(call, draft, target)
            except Denied as denied:
                self._refuse(draft, denied.what, denied.remedy)
            except OSError as error:
                self._refuse(draft, f"saving {draft.path} ({error.strerror})", "write it again")
            else:
                self._drop(draft)
        if path := self._refused.get(runner):
            # The supervisor ends the command, and then answers.
            raise wait_for_gate(self._uplink, Attempt(UNSENT, runner, "change", path, is_dropped=True))

    def _refuse(self, draft: _Draft, what: str, remedy: str) -> None:
        self._refused[draft.runner] = draft.path
        self._uplink.blocked(draft.runner, f"{what}; it was not saved, so the command is ended", remedy)

    def __contains__(self, runner: int) -> bool:
        return runner in self._removed or any(draft.runner == runner for draft in self._drafts)

    def end(self, runner: int) -> list[str]:
        """Drops the command's drafts, and puts back what it removed to make way for them.

        Returns their paths, but for that of a refused one, which has been reported.
        """
        refused = self._refused.pop(runner, None)
        removed, drafts = self._removed.pop(runner, {}), [each for each in self._drafts if each.runner == runner]
        for draft in drafts:
            self._drop(draft)
            with suppress(OSError), entry_at(draft.path) as target:
                if target.stat is None and (old := removed.get(draft.path)):
                    self._write(runner, target, old.content, old.mode)
        return [draft.path for draft in drafts if draft.path != refused]

    def _drop(self, draft: _Draft) -> None:
        self._drafts.remove(draft)
        os.close(draft.fd)

    def _settle(self, call: Syscall, draft: _Draft, target: FolderEntry) -> None:
        guard, content = self._guard, os.pread(draft.fd, _MAX_CONTENT + 1, 0)
        if target.kind not in (None, stat.S_IFREG) or os.fstat(draft.fd).st_nlink:
            raise failure(errno.EEXIST)
        if target.stat and len(content) <= _MAX_CONTENT and content == _content(target):
            return
        require = guard.require_all_but_protection if self._accepts(target, content) else guard.require
        require(call, Use.WRITE, target)
        if target.stat:
            with open(self_path(draft.fd), "rb") as whole:
                self._write(call, target, whole.read(), target.stat.st_mode)
        else:  # The very file, since git has noted its inode in the index.
            with guard.recording.changing(call, target, How.REPLACE):
                os.link(self_path(draft.fd), target.name, dst_dir_fd=target.folder, follow_symlinks=True)

    def _may_be_known(self, call: Syscall, target: Resolved) -> bool:
        fence, path = self._guard.policy.fence, target.path
        if target.stat is None:
            if os.path.dirname(path).endswith("/hooks") and self._is_installed(call, "git-lfs"):
                return True
            is_gits_to_write = fence.settings_root(path) or obeyed.is_rebase_file(path)
            return bool(is_gits_to_write) and (path in self._former or self._is_git(call))
        # husky writes its own files anew at each install. git needs no exception, as it removes a file first.
        if self._refuses_overwrites and fence.settings_root(path) and "/.husky/_/" not in path:
            return False
        is_small_file = target.kind == stat.S_IFREG and 0 < target.stat.st_size <= _MAX_CONTENT and not target.unlinked
        return is_small_file and bool(fence.settings_root(path) or os.path.dirname(path).endswith("/hooks"))

    def _accepts(self, target: Resolved, content: bytes) -> bool:
        policy, path, present = self._guard.policy, target.path, _content(target)
        if max(len(content), len(present)) > _MAX_CONTENT:
            return False
        if (target.stat and content == present) or content in self._former.get(path, ()):
            return True
        if target.stat is None and obeyed.is_lfs_hook(os.path.basename(path), os.fsdecode(content)):
            return True
        if policy.fence.settings_root(path):
            return self._is_committed(path, content)
        old, new = (text.decode(errors="surrogateescape") for text in (present, content))
        return policy.accepts_content(path, old, new, bare=bare.holding(policy, path))

    def _is_committed(self, path: str, content: bytes) -> bool:
        """What the top has committed also counts further down, as in a clone, a worktree or a submodule."""
        fence = self._guard.policy.fence
        top = os.path.dirname(fence.settings_root(path) or path).removesuffix("/.vscode").removesuffix("/.idea")
        names = {path.removeprefix(f"{folder}/") for folder in (fence.project, top)}
        return any(self._history.has(os.fsencode(name), content) for name in names)

    def _write(self, call: Author, target: Resolved, content: bytes, mode: int) -> None:
        self._remember(target)
        with self._guard.recording.replacing(call, target, How.REPLACE, keep_content=False) as copy:
            os.chmod(copy, 0o600)  # The file that it replaces may be read-only.
            with open(copy, "wb") as file:
                file.write(content)
            os.chmod(copy, without_set_id(mode))

    def _write_in_place(self, call: Syscall, target: Resolved, content: bytes) -> None:
        with self._guard.changing(call, Use.WRITE, How.REWRITE, target) as handle, open(handle, "wb") as file:
            file.write(content)

    def _remember(self, file: Resolved) -> bytes | None:
        """So that it may come back, as after `git stash`. Returns the content, if it was kept."""
        if not (file.stat and file.kind == stat.S_IFREG and self._guard.policy.fence.settings_root(file.path)):
            return None
        if file.stat.st_size <= _MAX_CONTENT and self._remembered < _MAX_REMEMBERED:
            with suppress(PermissionError):
                if (content := _content(file)) not in self._former[file.path]:
                    self._remembered += len(content) + len(file.path)
                    self._former[file.path].add(content)
                return content
        return None

    def _is_git(self, call: Syscall) -> bool:
        return self._is_installed(call, "git")

    def _is_installed(self, call: Syscall, name: str) -> bool:
        """A command can make the system's git do anything, so this must never decide about content."""
        program = os.readlink(f"/proc/{call.pid}/exe")
        return os.path.basename(program) == name and self._guard.policy.bounds.access(program) is Access.READ


def _content(file: Resolved) -> bytes:
    if file.stat is None:
        return b""
    with open(file.handle, "rb") as stream:
        return stream.read(_MAX_CONTENT + 1)


def _inode(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino
