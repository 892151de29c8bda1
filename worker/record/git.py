"""What the record needs to know of git's folders (see gitrepository-layout(5))."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256

from moh.policy.fence import within
from moh.policy.gitindex import Index
from moh.worker.process.trees import tree
from moh.worker.record import states
from moh.worker.record.undolog import Refs, Staged, UndoLog

_OBJECT = re.compile(r"/(?:modules/.+/)?(?:lfs/)?objects(?:/(?!info/)|\Z)")
_INDEX = re.compile(r"/(?:(?:modules|worktrees)/.+/)?index\Z")


def git_dir_of(path: str, known: Sequence[str]) -> str | None:
    """The outermost git folder that holds the path. A submodule's and a linked worktree's lie in another."""
    if (at := f"{path}/".find("/.git/")) < 0 and not path.startswith(tuple(known)):
        return None
    found = [folder for folder in known if within(path, folder)]
    if at >= 0:
        found.append(path[: at + len("/.git")])
    return min(found, key=len, default=None)


def is_repository(folder: str, coming: str = "") -> bool:
    """As git decides it, by the folder's entries. `coming` is one that is about to be made, in lower case."""

    def has(name: str) -> bool:
        return name.lower() == coming or os.path.lexists(f"{folder}/{name}")

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def is_object(path: str, git_dir: str) -> bool:
    return bool(_OBJECT.match(path, len(git_dir)))


def is_index(path: str, git_dir: str) -> bool:
    return bool(_INDEX.match(path, len(git_dir)))


def _folders_in(folder: str) -> list[str]:
    try:
        return [entry.path for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _checkouts(git_dir: str) -> Iterator[tuple[str, str]]:
    """For the repository, its linked worktrees and its submodules: the folder with HEAD, and the one with the refs."""
    for folder in (git_dir, *_folders_in(f"{git_dir}/worktrees")):
        yield folder, git_dir
        pending = _folders_in(f"{folder}/modules")
        while pending:
            if os.path.isfile(f"{(module := pending.pop())}/HEAD"):
                yield from _checkouts(module)
            else:  # A submodule's name may have slashes.
                pending += _folders_in(module)


def note_state(log: UndoLog, git_dir: str, known: Sequence[str], written: Container[str]) -> None:
    """Notes how moh left the repository. `written` has the paths of the files that the turn wrote.

    An index may be large, so it is copied only where staging would clash with an undo: where HEAD moved without it.
    """
    log.note(Refs(os.fsencode(git_dir), refs_digest(git_dir, known)))
    for folder, common in _checkouts(git_dir):
        index, head = f"{folder}/index", f"{folder}/HEAD"
        if index in written:
            continue
        with suppress(OSError):  # Among others: it has no index, or an earlier step has made the copy.
            branch = os.fsdecode(states.examine(head, os.lstat(head))[1] or b"").removeprefix("ref: ").strip()
            if any(path in written for path in (head, f"{common}/{branch}", f"{common}/reftable/tables.list")):
                with states.opened(index, os.lstat(index)) as source:
                    log.copy_blob(blob := sha256(os.fsencode(index)).hexdigest(), source)
                log.note(Staged(os.fsencode(index), blob))


def refs_digest(git_dir: str, known: Sequence[str]) -> bytes:
    """Of what is checked out, the branches, the tags and the stash. Not of remotes, which editors fetch unasked."""
    paths = {f"{folder}/HEAD" for folder in known if within(folder, git_dir)}
    for folder, _ in _checkouts(git_dir):
        paths |= {f"{folder}/{name}" for name in ("HEAD", "packed-refs", "refs/stash", "reftable/tables.list")}
        for kind in ("heads", "tags"):
            paths |= {entry.path for entry in tree(f"{folder}/refs/{kind}", skip_unreadable=True)}
    digest = sha256()
    for path in sorted(paths):
        with suppress(OSError):
            if content := states.examine(path, os.lstat(path))[0].digest:
                digest.update(os.fsencode(path.removeprefix(git_dir)) + content)  # The project may be renamed.
    return digest.digest()


def stage_the_same(index: bytes | None, other: bytes | None) -> bool:
    staged = Index(index or b"").staged()
    return staged is not None and staged == Index(other or b"").staged()
