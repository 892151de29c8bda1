"""What each MCP tool said of itself when it was allowed, kept in moh's state where no command or server can reach.

While the file cannot be read, no tool is called.
"""

import os
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from moh.supervisor.errors import Failure
from moh.supervisor.settings.identity import identity
from moh.supervisor.settings.records import digest, locked_folder, read_record, write_record


class _Record(Struct, frozen=True, forbid_unknown_fields=True):
    digests: dict[str, str]  # By `mcp:SERVER/TOOL`.
    version: Literal[1] = 1


class ToolPins:
    def __init__(self, state: str, project: str) -> None:
        self._state = state
        self._path = f"{state}/mcp/{digest(os.fsencode(identity(project)))}.json"

    def read(self) -> dict[str, str]:
        try:
            return (read_record(self._path, _Record) or _Record({})).digests
        except (OSError, ValueError) as error:
            raise Failure(f"cannot read which MCP tools were allowed ({error}). Delete {self._path}") from None

    def add(self, digests: Mapping[str, str]) -> None:
        try:
            with locked_folder(self._state, "mcp"):
                write_record(self._path, _Record(self.read() | dict(digests)))
        except OSError as error:
            raise Failure(f"cannot write {self._path}: {error.strerror}. Make room there") from None
