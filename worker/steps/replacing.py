"""Replacing a file's content in one step, without losing what another wrote meanwhile.

Guarantees: a reader sees the old content or the new. Between moh's processes, reading, checking and replacing is
atomic. The mode, group, ACL and extended attributes are kept, as far as the person may set them. A failure leaves
no draft and no new folder.
Does not: stop a program that takes no lock from writing between the last look at the file and the rename.
"""

import errno
import fcntl
import io
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from moh.worker.confine import kernel
from moh.worker.protocol.steps import DRAFT_SUFFIX
from moh.worker.steps.failure import StepFailure

_LOCK_SECONDS = 5
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFLNK: "a symbolic link", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}
_ACL = "system.posix_acl_access"
_OF_THE_OLD_CONTENT = ("security.capability", "security.ima", "security.evm")


class Overtaken(Exception):
    """The file changed after it was looked at, and was left as it is."""


@contextmanager
def folder_of(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """No link on the way is followed. If the caller fails, the folders that were made for it are removed."""
    *folders, name = path.split("/")[1:]
    with ExitStack() as opened, ExitStack() as on_failure:
        opened.callback(os.close, fd := os.open("/", os.O_PATH))
        for folder in folders:
            if create and not os.access(folder, os.F_OK, dir_fd=fd):
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=fd)
                    on_failure.callback(_remove_if_empty, fd, folder)
            opened.callback(os.close, fd := os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd))
        yield fd, name or "."
        on_failure.pop_all()


def _remove_if_empty(parent: int, folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder, dir_fd=parent)


def require_file(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise StepFailure(f"it is {_KINDS.get(stat.S_IFMT(status.st_mode), 'a device')}, not a regular file")


def open_file(path: str) -> io.BufferedReader:
    with folder_of(path) as (folder, name):
        require_file(os.lstat(name, dir_fd=folder))
        return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def open_locked(path: str) -> io.BufferedReader:
    """Where the lock cannot be had, as when another program keeps it, only `replace_file`'s own check is left."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        file = open_file(path)
        if time.monotonic() > deadline:
            return file
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.001)
        except OSError:  # The file system has no such locks.
            return file
        else:
            if (named := status_of(path)) and os.path.samestat(named, status_behind(file, path)):  # Not replaced.
                return file
        file.close()


def status_behind(file: io.BufferedReader, path: str) -> os.stat_result:
    """For a git config with a credential, the broker hands out a masked copy. The file itself is what is replaced."""
    status = os.fstat(file.fileno())
    is_copy = not status.st_nlink and os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:")
    return os.lstat(path) if is_copy else status


def status_of(path: str, folder: int | None = None) -> os.stat_result | None:
    try:
        return os.lstat(path, dir_fd=folder)
    except FileNotFoundError:
        return None


def _stamp(status: os.stat_result | None) -> tuple[int, ...] | None:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def replace_file(path: str, content: bytes, old: os.stat_result | None) -> None:
    """`old` is the file as it was before it was read, or None if there was none. Anything else is `Overtaken`."""
    if old:
        require_file(old)
        if not old.st_mode & 0o222:
            raise StepFailure("the file is read-only")
    with folder_of(path, create=True) as (folder, name):
        draft = f".{os.urandom(6).hex()}{DRAFT_SUFFIX}"
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
        try:
            with open(fd, "wb") as file:
                file.write(content)
                file.flush()  # A later write would clear the set-group-ID bit.
                if old:
                    _copy_metadata(path, old, fd)
            if _stamp(status_of(name, folder)) != _stamp(old):
                raise Overtaken
            if old:
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            else:
                _rename_to_new(folder, draft, name)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise


def _rename_to_new(folder: int, draft: str, name: str) -> None:
    try:
        kernel.rename(folder, draft, folder, name, kernel.RENAME_NOREPLACE)
    except FileExistsError:
        raise Overtaken from None
    except OSError as error:
        if error.errno != errno.EINVAL:  # As on NFS, which lacks the flag.
            raise
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _copy_metadata(path: str, old: os.stat_result, draft: int) -> None:
    with suppress(OSError):  # A group that the person is not in, or that the jail has no name for.
        os.fchown(draft, -1, old.st_gid)
    names = [name for name in _attributes(path) if name not in _OF_THE_OLD_CONTENT]
    for name in names:
        with suppress(OSError):  # Not the person's to set, or an ACL with a user that the jail has no name for.
            os.setxattr(draft, name, os.getxattr(path, name, follow_symlinks=False))
    mode, has_acl = stat.S_IMODE(old.st_mode), _ACL in _attributes(draft)
    if has_acl and _ACL not in names:  # It came from the folder's default.
        os.removexattr(draft, _ACL)
    elif _ACL in names and not has_acl:  # The group's bits were the ACL's mask. Now it gets no more than others do.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    os.fchmod(draft, mode)


def _attributes(file: str | int) -> list[str]:
    with suppress(OSError):  # The file system may have none.
        return os.listxattr(file)
    return []
