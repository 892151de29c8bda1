"""What moh remembers of each folder's moh.json, kept in its own state folder where no command can reach.

A record is private to the user and replaced whole, under a lock. One that cannot be read stops moh.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from hashlib import sha256
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.settings.folders import private_folder
from moh.supervisor.settings.values import Extension

R = TypeVar("R", bound=Struct)


class TrustRecord(Struct, frozen=True, forbid_unknown_fields=True):
    folder: str
    version: Literal[1] = 1
    root: bool = False  # It had a moh.json or .git, so it stays a project's root without them.
    ran: bool = False  # Commands may have run with the folder, and all below it, writable.
    denies: tuple[str, ...] = ()
    asks: tuple[str, ...] = ()
    allows: tuple[str, ...] | None = None  # None until moh has run here or the person has consented.
    consent: str | None = None  # The digest of the text that the person consented to.
    extensions: tuple[Extension, ...] = ()  # Consented to. They can only refuse, so they are kept like denies.
    scripts: tuple[tuple[str, str], ...] = ()  # Their files in the folder, each with its digest at the time.
    mcp_consent: str | None = None  # As `consent`, for the folder's .mcp.json.


class TrustStore(Struct, frozen=True):
    state: str

    def read(self, folder: str) -> TrustRecord:
        path = self._path(folder)
        try:
            return read_record(path, TrustRecord) or TrustRecord(folder)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot read the rules remembered for {folder} ({error}). The record is damaged, another user's, "
                f"or from a newer moh. To start afresh, review the moh.json there, then delete {path}"
            ) from None

    def write(self, record: TrustRecord) -> None:
        """Call it with the lock held."""
        path = self._path(record.folder)
        try:
            write_record(path, record)
        except OSError as error:
            raise Failure(
                f"cannot save the project's rules in {path}: {error.strerror}. Without that a command could "
                "loosen them. Make room there, or set MOH_HOME to a folder that you can write."
            ) from None

    def locked(self) -> AbstractContextManager[None]:
        return locked_folder(self.state, "trust")

    def _path(self, folder: str) -> str:
        return f"{self.state}/trust/{digest(os.fsencode(folder))}.json"


@contextmanager
def locked_folder(state: str, name: str) -> Iterator[None]:
    """Makes this private folder of records, and keeps other mohs from changing it meanwhile."""
    descriptor = os.open(private_folder(f"{private_folder(state)}/{name}"), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def read_record(path: str, kind: type[R]) -> R | None:
    """None if there is none. Raises OSError or ValueError."""
    try:
        with open(path, "rb") as file:
            # Through json, since msgspec's own coder refuses a folder's name that is not UTF-8.
            return msgspec.convert(json.load(file), kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except RecursionError:
        raise ValueError("it nests too deep") from None


def write_record(path: str, record: Struct) -> None:
    """Replaces the file whole, so a reader needs no lock. Call it with the folder locked."""
    with open(f"{path}.new", "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(msgspec.to_builtins(record), file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.new", path)


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()
