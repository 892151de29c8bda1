"""Copying what was installed for a server into the home in which it runs.

Guarantees: nothing goes the other way, and no link is followed in either home, whatever changes meanwhile.
Only the package managers' folders are overwritten, so what the server has stored lasts.
"""

import os
import shutil
import stat
from contextlib import suppress

from moh.policy.fence import within
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.home.folder import folder_of
from moh.supervisor.sandbox.home.tools import WRITTEN
from moh.supervisor.settings.folders import private_folder

_OVERWRITTEN = (".cache", ".elsewhere", *(name for name in WRITTEN if not within(name, ".config")))


def copy_installed(source: str, home: str) -> None:
    """It blocks."""
    try:
        private_folder(home)
        for path, folders, files, theirs in os.fwalk(source):
            name = os.path.relpath(path, source)
            overwrites = any(within(name, each) for each in _OVERWRITTEN)
            # The server has put something else in the folder's place, or has made it read-only.
            with suppress(NotADirectoryError, PermissionError):
                if overwrites and "/node_modules/" in name and "package.json" in files:
                    _remove_if_outdated(theirs, home, name)
                with folder_of(home, f"{name}/", making=True) as (ours, _):
                    for entry in (*folders, *files):
                        own = _stamp(ours, entry)
                        is_empty = own is None or not own[0]  # A start that failed to download it may leave it so.
                        if is_empty or (overwrites and own != _stamp(theirs, entry)):
                            _copy(entry, theirs, ours, source, home)
    except (OSError, RecursionError) as error:
        raise Failure(f"what was installed cannot be copied to its home: {error}. `moh clean` removes both") from None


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
