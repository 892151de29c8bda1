"""git's files that hold a credential. Whoever opens one gets a copy with placeholders.

Guarantees: no command gets a descriptor that can read the file itself, under whatever name it has come to have.
Does not: change the size that `stat` gives, or mask a file that had no credential when the jail was planned.
"""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress

from moh.policy.fence import within
from moh.policy.gitsecrets import Masking, is_log
from moh.worker.broker.files.lookup import Resolved, at, self_path
from moh.worker.broker.syscall import Denied, Syscall
from moh.worker.confine import kernel


class Masks:
    def __init__(self, paths: Sequence[str], rewrite: Callable[[Syscall, Resolved, bytes], None]) -> None:
        self._paths, self._rewrite = paths, rewrite
        # Each file that has had such a path, by its inode. The descriptor keeps that number from being used again.
        self._files: dict[tuple[int, int], tuple[str, int]] = {}
        self._notice_new_files()

    def _notice_new_files(self) -> None:
        for path in self._paths:
            with suppress(OSError):
                if ((status := os.lstat(path)).st_dev, status.st_ino) not in self._files:
                    self._forget_removed()
                    self._files[status.st_dev, status.st_ino] = path, kernel.pin(path, os.O_NOFOLLOW)

    def _forget_removed(self) -> None:
        """A command may still reach one through /proc, and then it shows the path that it last had."""
        for inode, (path, fd) in list(self._files.items()):
            if os.readlink(self_path(fd)) == f"{path} (deleted)" and not os.fstat(fd).st_nlink:
                os.close(self._files.pop(inode)[1])

    def _listed_as(self, file: Resolved) -> str | None:
        if not (self._paths and file.stat and file.kind == stat.S_IFREG):
            return None
        self._notice_new_files()
        if file.path in self._paths:
            return file.path
        known = self._files.get((file.stat.st_dev, file.stat.st_ino))
        return known[0] if known else None

    def holds(self, file: Resolved) -> bool:
        return self._listed_as(file) is not None

    def holds_config(self, file: Resolved) -> bool:
        path = self._listed_as(file)
        return path is not None and not is_log(path)

    def content(self, file: Resolved) -> bytes | None:
        """Of the masked copy, if the file needs one."""
        path = self._listed_as(file)
        return None if path is None else os.fsencode(Masking(path).text(_text(file)))

    def before_write(self, call: Syscall, file: Resolved, flags: int) -> None:
        """A write in place must not read a config's credential, nor put a placeholder in its place."""
        if (path := self._listed_as(file)) is None:
            return
        if is_log(path):
            self._clean_log(call, file, path)
        elif flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC) != os.O_WRONLY | os.O_APPEND:
            raise Denied(
                f"rewriting {file.path} in place: it holds a credential, which commands do not see",
                "use `git config`, or write a new file and rename it",
            )

    def before_new_name(self, call: Syscall, source: Resolved) -> None:
        """For a rename or a link. A later jail would not know the file under its new name."""
        names = [source.path] if self.holds(source) else [path for path in self._paths if within(path, source.path)]
        for name in names:
            with at(name) as file:
                if (path := self._listed_as(file)) and not is_log(path):
                    raise Denied(f"moving or linking {name}: it holds a credential", "copy it instead")
                if path:
                    self._clean_log(call, file, path)

    def _clean_log(self, call: Syscall, file: Resolved, path: str) -> None:
        """A log needs no credential, and a change could make one unrecognizable. So it loses them first."""
        if (masked := Masking(path).text(text := _text(file))) != text:
            self._rewrite(call, file, os.fsencode(masked))

    def restored(self, file: Resolved, content: bytes) -> bytes:
        """New content for the file, with the credentials back where their placeholders have stayed."""
        if (path := self._listed_as(file)) is None or is_log(path):
            return content
        return os.fsencode(Masking(path).restored(_text(file), os.fsdecode(content)))


def _text(file: Resolved) -> str:
    with open(file.handle, "rb") as stream:
        return os.fsdecode(stream.read())
