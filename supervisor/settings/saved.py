"""The allow rules that the person saved for a project with `s`, kept in moh's state where no command can reach.

Guarantees: a saved rule is no stronger than one that `a` adds. A file that cannot be read allows nothing, and is never
overwritten. The rules belong to the project's folder itself, so a new project at an old path has none.
"""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from moh.policy.rules import Effect, Origin, Rule, parse_rule
from moh.policy.secret_files import has_secret_name
from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.settings.identity import identity
from moh.supervisor.settings.records import digest, locked_folder, read_record, write_record

SAVED = "saved"  # The source of these rules.


class _Record(Struct, frozen=True, forbid_unknown_fields=True):
    folder: str
    allows: tuple[str, ...]
    version: Literal[1] = 1


def saved_rule(text: str) -> Rule:
    return parse_rule(text, Effect.ALLOW, SAVED, Origin.CONVERSATION)


def can_be_saved(rules: Iterable[str]) -> bool:
    """A yes to a site, or to a secret file, lasts for one conversation at most."""
    return not any(
        tool in ("browser", "fetch") or (tool == "read" and has_secret_name(os.path.basename(pattern)))
        for tool, _, pattern in (rule.partition(":") for rule in rules)
    )


class SavedRules(Struct, frozen=True):
    state: str
    project: str

    @property
    def _path(self) -> str:
        return f"{self.state}/rules/{digest(os.fsencode(identity(self.project)))}.json"

    def read(self) -> list[Rule]:
        """Raises Failure if the file cannot be read."""
        try:
            record = read_record(self._path, _Record)
            return [saved_rule(text) for text in record.allows] if record else []
        except (OSError, ValueError) as error:
            raise Failure(
                f"cannot read the rules saved for this project ({error}), so none of them applies. The file is "
                f"damaged, another user's, or from a newer moh. To start afresh, delete {self._path}"
            ) from None

    def add(self, texts: Sequence[str]) -> None:
        with self._changing() as saved:
            saved += texts

    def forget(self, texts: Sequence[str]) -> None:
        """Removes all of these, or none."""
        with self._changing() as saved:
            for text in texts:
                if text not in saved:
                    others = f"Saved: {shlex.join(saved)}" if saved else "It has no saved rules."
                    raise UsageError(f"{text!r} is not a rule saved for {self.project}. {others}")
            saved[:] = [text for text in saved if text not in texts]

    @contextmanager
    def _changing(self) -> Iterator[list[str]]:
        """The file is read under the lock, so what another moh has saved meanwhile is kept."""
        try:
            with locked_folder(self.state, "rules"):
                texts = [rule.text for rule in self.read()]
                yield texts
                write_record(self._path, _Record(self.project, tuple(dict.fromkeys(texts))))
        except OSError as error:
            raise Failure(
                f"cannot write {self._path}: {error.strerror}. "
                "Make room there, or set MOH_HOME to a folder that you can write."
            ) from None
