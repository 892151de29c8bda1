"""Copying what was installed for a server into the home in which it runs.

Guarantees: nothing goes the other way, and no link is followed in either home, whatever changes meanwhile.
Only the package managers' caches are overwritten, so what the server has stored lasts.
Does not: keep what it has stored inside a package that a new version replaces.
"""

import os
import re
import shutil
import stat
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

import trio

from moh.policy.fence import within
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.home.folder import folder_of
from moh.supervisor.sandbox.home.tools import WRITTEN
from moh.supervisor.sandbox.locks import locked
from moh.supervisor.settings.folders import private_folder

_CACHES = (".elsewhere", ".cache/deno/npm", ".cache/deno/remote", *(n for n in WRITTEN if not within(n, ".config")))
_MARKS_OF_A_CACHE = {"CACHEDIR.TAG", "_cacache", "_npx"}  # Settings can put one anywhere.
_DATABASE_LOG = re.compile(r"(?s)(.+)-(?:wal|shm|journal)")  # SQLite's.


@asynccontextmanager
async def installing_alone(source: str) -> AsyncIterator[None]:
    """Waits for any other moh that installs there, whose half-written files would be copied and then kept."""
    private_folder(source)
    with ExitStack() as held:
        while True:
            with suppress(BlockingIOError):
                held.enter_context(locked(source))
                break
            await trio.sleep(0.1)
        yield


def copy_installed(source: str, home: str) -> None:
    """It blocks."""
    caches, packages = set[str](), set[str]()  # Each with all the folders in it.
    try:
        private_folder(home)
        for path, folders, files, theirs in os.fwalk(source):
            name = os.path.relpath(path, source)
            above, entries = os.path.dirname(name), (*folders, *files)
            if above in caches or name in _CACHES or not _MARKS_OF_A_CACHE.isdisjoint(entries):
                caches.add(name)
            # A package is never changed in place, but many a server stores its data there. uv's are in the archive.
            is_npms = "/node_modules/" in name and "package.json" in files
            if is_npms or above in packages or os.path.basename(above) == "archive-v0":
                packages.add(name)
            # The server has put something else in the folder's place, or has made it read-only.
            with suppress(NotADirectoryError, PermissionError):
                if is_npms and name in caches:
                    _remove_if_outdated(theirs, home, name)
                with folder_of(home, f"{name}/", making=True) as (ours, _):
                    for entry in _wanted(entries, theirs, ours, overwrites=name in caches and name not in packages):
                        _copy(entry, theirs, ours, source, home)
    except (OSError, RecursionError) as error:
        raise Failure(f"what was installed cannot be copied to its home: {error}. `moh clean` removes both") from None


def _wanted(entries: Sequence[str], theirs: int, ours: int, *, overwrites: bool) -> list[str]:
    def is_wanted(entry: str) -> bool:
        log = _DATABASE_LOG.fullmatch(entry)
        if log and log[1] in entries:  # Beside another database than its own, it would be played into that.
            return is_wanted(log[1])
        own = _stamp(ours, entry)
        is_empty = own is None or not own[0]  # A start that failed to download it may leave it so.
        return is_empty or (overwrites and own != _stamp(theirs, entry))

    return list(filter(is_wanted, entries))


def _stamp(folder: int, name: str) -> tuple[int, int] | None:
    """A copy has that of its original."""
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _remove_if_outdated(theirs: int, home: str, package: str) -> None:
    """As npm does, since node may prefer a file of the old version."""
    with suppress(FileNotFoundError), folder_of(home, package, making=False) as (above, last):
        with folder_of(home, f"{package}/", making=False) as (ours, _):
            is_outdated = _stamp(ours, "package.json") not in (None, _stamp(theirs, "package.json"))
        if is_outdated:
            shutil.rmtree(last, dir_fd=above)


def _copy(name: str, theirs: int, ours: int, source: str, home: str) -> None:
    """A file or a link. It gets its name when it is whole."""
    status, draft = os.lstat(name, dir_fd=theirs), f".moh-{os.urandom(8).hex()}"
    if stat.S_ISLNK(status.st_mode):
        target = os.readlink(name, dir_fd=theirs)
        os.symlink(home + target.removeprefix(source) if within(target, source) else target, draft, dir_fd=ours)
    elif stat.S_ISREG(status.st_mode):
        with (
            open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=theirs), "rb") as original,
            open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777, dir_fd=ours), "wb"
            ) as copy,
        ):
            shutil.copyfileobj(original, copy)
        os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=ours, follow_symlinks=False)
    else:
        return
    try:
        os.rename(draft, name, src_dir_fd=ours, dst_dir_fd=ours)
    except IsADirectoryError:
        os.unlink(draft, dir_fd=ours)
