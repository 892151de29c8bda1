"""Telling whether a file with a secret name holds anything that commands do not have already.

Guarantees: a command cannot clear a file that it may not read. It can write git's index, so an entry there counts only
if the index has the hash of the file's content too, or had once, or if it was there before moh's first step in the
project. That is remembered in moh's state. A file or a record that cannot be read clears nothing.
"""

import os
import stat
from collections.abc import Callable, Iterable
from functools import cache
from glob import escape, glob
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moh.policy.gitindex import Index
from moh.policy.secret_files import holds_secret
from moh.supervisor.errors import Failure
from moh.supervisor.settings.identity import identity
from moh.supervisor.settings.project import upwards
from moh.supervisor.settings.records import digest, locked_folder, read_record, write_record
from moh.worker.protocol.control import MAX_SECRET_FILE

FOLDER = "secret-files"  # In moh's state.
_MAX_INDEX, _MAX_WRITTEN = 1 << 29, 1000

_Kind = Literal["secret", "tracked", "harmless"]


class _Record(Struct, frozen=True, forbid_unknown_fields=True):
    """Paths are relative to the project."""

    tracked: tuple[str, ...] = ()  # These stay tracked when the person edits them.
    written: tuple[str, ...] = ()  # The digests of what commands and tools wrote under secret names.
    secret: tuple[str, ...] = ()  # As last found.
    version: Literal[1] = 1


class SecretFiles:
    def __init__(self, state: str, project: str) -> None:
        self._state, self._project = state, project
        self.key = digest(os.fsencode(identity(project)))
        self._path = f"{state}/{FOLDER}/{self.key}.json"

    def is_secret(self, path: str) -> bool:
        return self._kind(path, self._read(), _indexes) == "secret"

    def last_found(self) -> list[str]:
        return [f"{self._project}/{name}" for name in (self._read() or _Record()).secret]

    def sort_out(self, paths: Iterable[str]) -> list[str]:
        """Takes all the project's files that have a secret name, and returns the secret ones. Raises Failure."""
        record, indexes = self._read(), cache(_indexes)
        kinds = {path: self._kind(path, record, indexes) for path in sorted(paths)}
        tracked, secret = (
            tuple(self._relative(path) for path in kinds if kinds[path] == kind) for kind in ("tracked", "secret")
        )
        if record is None or (tracked, secret) != (record.tracked, record.secret):
            self._update(tracked=tracked, secret=secret)
        return [path for path in kinds if kinds[path] == "secret"]

    def note_written(self, path: str, content_digest: str) -> None:
        """A secret file stays one when it is edited, and its copy is one too. Raises Failure."""
        record, secret = self._read() or _Record(), self.last_found()
        is_copy = any(digest(_content(each, MAX_SECRET_FILE) or b"") == content_digest for each in secret)
        if not (path in secret or is_copy or content_digest in record.written):
            self._update(written=(*record.written, content_digest)[-_MAX_WRITTEN:])

    def _kind(self, path: str, record: _Record | None, indexes_of: Callable[[str], list[Index]]) -> _Kind:
        """A link is judged by the file that it leads to."""
        real = os.path.realpath(path)
        if (content := _content(real, MAX_SECRET_FILE + 1)) is None:
            return "secret"
        if not holds_secret(os.path.basename(path), content):
            return "harmless"
        top = next((top for top in upwards(os.path.dirname(real)) if os.path.lexists(f"{top}/.git")), None)
        indexes, name = (indexes_of(top), os.fsencode(os.path.relpath(real, top))) if top else ([], b"")
        has_content = any(index.has_content(content) for index in indexes)
        was_tracked = record is not None and self._relative(path) in record.tracked
        if was_tracked and has_content:
            return "tracked"
        is_written = record is not None and digest(content) in record.written
        trusts_name = record is None or was_tracked or (has_content and not is_written)
        if trusts_name and any(index.has_name(name) for index in indexes):
            return "tracked" if real == path else "harmless"  # A command could point the link elsewhere.
        return "harmless" if is_written else "secret"

    def _relative(self, path: str) -> str:
        return path.removeprefix(f"{self._project}/")

    def _read(self) -> _Record | None:
        """None if no command has run in the project yet."""
        try:
            return read_record(self._path, _Record)
        except (OSError, ValueError):
            return _Record()

    def _update(self, **fields: tuple[str, ...]) -> None:
        try:
            with locked_folder(self._state, FOLDER):
                write_record(self._path, replace(self._read() or _Record(), **fields))
        except OSError as error:
            raise Failure(
                f"cannot write {self._path}: {error.strerror}. Without that a command could pass a secret file off as "
                "tracked. Make room there, or set MOH_HOME to a folder that you can write."
            ) from None


def _indexes(top: str) -> list[Index]:
    """A split index keeps most of its entries in a shared one."""
    git_dir = f"{top}/.git"
    if pointer := _content(git_dir, 4096):  # A linked worktree's, or a submodule's.
        git_dir = os.path.join(top, os.fsdecode(pointer).removeprefix("gitdir: ").strip())
    if "\0" in git_dir:
        return []
    index = _content(f"{git_dir}/index", _MAX_INDEX) or b""
    link = index.rpartition(b"link")[2][4:24].hex()  # After the extension's size comes the shared index's hash.
    shared = glob(f"{escape(git_dir)}/sharedindex.{link}*")[:1] if link else []
    return [Index(index), *(Index(_content(path, _MAX_INDEX) or b"") for path in shared)]


def _content(path: str, limit: int) -> bytes | None:
    """The start of a regular file. Empty for anything else, and None if that cannot be told."""
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            return b""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as file:
            return file.read(min(limit, status.st_size))
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError:
        return None
