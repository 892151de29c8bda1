"""Where `moh run --output` puts the answer. It is written here, outside any jail, so nothing may redirect it.

Guarantees: no link is followed that lies in a checkout, or that appeared during the run. Once moh has ended, the file
exists only if the run succeeded, and then holds what moh wrote.
Does not: clear up after SIGKILL; or distrust a link to a folder that lay outside any checkout before the run.
"""

import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from moh.policy.fence import within
from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.settings.project import is_marked, upwards

_NAMED_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}
_NUMBERED_STREAM = re.compile(r"(?:/dev|/proc/self)/fd/(\d{1,6})")


def _in_checkout(folder: str, project: str) -> bool:
    return within(folder, project) or any(map(is_marked, upwards(folder)))


def planted_link(path: str, project: str) -> str | None:
    """The first link on an absolute path that a checkout holds, and so whoever wrote that."""
    folder = "/"
    for name in path.split("/"):
        entry = os.path.join(folder, name)
        if os.path.islink(entry):
            if _in_checkout(folder, project):
                return entry
            if os.path.exists(entry) and (link := planted_link(os.path.join(folder, os.readlink(entry)), project)):
                return link
        folder = os.path.realpath(entry)
    return None


def open_stream(given: str, cwd: str, project: str) -> int | None:
    """A descriptor to write to, if FILE is one that moh was given, a device or a named pipe."""
    numbered, path = _NUMBERED_STREAM.fullmatch(given), os.path.join(cwd, given)
    with _as_wrong_use(given):
        if fd := int(numbered[1]) if numbered else _NAMED_STREAMS.get(given):
            # moh's own descriptors, such as the worker's socket, are not inheritable.
            if not os.get_inheritable(fd) or fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                raise UsageError(f"--output {given}: that is not open for writing. Name a file.")
            return fd
        if not os.path.exists(path) or planted_link(path, project):
            return None
        found = os.stat(path)
        if os.path.samestat(found, os.fstat(1)):
            return 1
        is_persons_pipe = stat.S_ISFIFO(found.st_mode) and not _in_checkout(os.path.realpath(path), project)
        if is_persons_pipe or stat.S_ISCHR(found.st_mode):
            return os.open(path, os.O_WRONLY | os.O_NOCTTY)
    return None


@contextmanager
def _as_wrong_use(given: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"--output {given}: {error.strerror}. Name a file in a folder that you can write to."
        ) from None


class AnswerFile:
    def __init__(self, given: str, cwd: str, project: str) -> None:
        """Removes an earlier answer, and checks that a new one can be written."""
        folder, self._name = os.path.split(os.path.join(cwd, given))
        if link := planted_link(folder, project):
            raise UsageError(f"--output {given}: {link} is a link, which may lead anywhere. Name the real folder.")
        folder = os.path.realpath(folder)
        self.path = os.path.join(folder, self._name)
        self._mode = 0o666
        with _as_wrong_use(given):
            with suppress(FileNotFoundError):
                if stat.S_ISREG(mode := os.lstat(self.path).st_mode):
                    self._mode &= mode  # It may have been made private, as by mktemp.
                elif stat.S_ISDIR(mode) or not _in_checkout(folder, project):  # The person's own is not removed.
                    raise UsageError(
                        f"--output {given}: that is a link, a folder or a special file. Name a plain file."
                    )
            # From the top down, as they were before any command ran.
            self._folders = [(os.path.basename(each), os.stat(each).st_mode) for each in upwards(folder)][-2::-1]
            self._replace(b"")
            self._replace(None)

    def finish(self, answer: bytes | None) -> None:
        """Call it when no command runs any more. With None, leaves no file."""
        try:
            self._replace(answer)
        except OSError as error:
            verb = "remove" if answer is None else "write the answer to"
            raise Failure(f"cannot {verb} {self.path}: {error.strerror}. `moh sessions` has the turn.") from None

    def _replace(self, content: bytes | None) -> None:
        with self._open_folder() as folder:
            with suppress(FileNotFoundError):
                os.unlink(self._name, dir_fd=folder)
            if content is None:
                return
            draft = f".moh-{os.urandom(8).hex()}"
            try:
                with open(
                    os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._mode, dir_fd=folder), "wb"
                ) as file:
                    file.write(content)
                os.rename(draft, self._name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    @contextmanager
    def _open_folder(self) -> Iterator[int]:
        parent = os.open("/", os.O_PATH)
        try:
            for name, mode in self._folders:
                _restore_folder(parent, name, mode)
                child = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                os.close(parent)
                parent = child
            yield parent
        finally:
            os.close(parent)


def _restore_folder(parent: int, name: str, mode: int) -> None:
    """A command may have removed it, put a link in its place, or locked a forged answer into it."""
    try:
        found = os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        os.mkdir(name, stat.S_IMODE(mode), dir_fd=parent)
        return
    if stat.S_ISLNK(found):
        os.unlink(name, dir_fd=parent)
        os.mkdir(name, stat.S_IMODE(mode), dir_fd=parent)
    elif stat.S_ISDIR(found) and mode & ~found & stat.S_IRWXU:
        os.chmod(name, stat.S_IMODE(mode), dir_fd=parent, follow_symlinks=False)
