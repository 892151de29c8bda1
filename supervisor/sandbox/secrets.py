"""Fetching the values of the secrets that the settings name, and giving commands their placeholders."""

import os
import re
import subprocess
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moh.policy.secrets import SHORTEST_VALUE
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.environment import search_path
from moh.supervisor.sandbox.plans import find_program
from moh.supervisor.sandbox.ways import leads_into, without_project
from moh.supervisor.secrets.vault import Secret, Vault
from moh.supervisor.settings.values import SecretSetting, Settings
from moh.worker.protocol.plan import Plan

if TYPE_CHECKING:
    from moh.supervisor.secrets.edge import Edge
    from moh.supervisor.secrets.trust import TrustedEdge

_LONGEST = 16_384
_COMMAND_SECONDS = 60
_CHOOSES_AN_ACCOUNT = r"(?<!PKG_)CONFIG|CREDENTIAL|TOKEN|PASSWORD_STORE|GNUPGHOME"  # In a variable's name.


class _NoValue(Exception):
    """The message holds nothing of a value."""


class Secrets:
    """One conversation's. Planning the jail adds those that it finds in the person's settings to the vault."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.vault = Vault()
        self.notices: list[str] = []
        self.named: dict[str, Secret] = {}  # Those of the settings, by their variables.
        self._placeholders: dict[str, str] = {}
        env = self._env_for_commands() if any(setting.command for setting in settings.secrets) else {}
        for setting in settings.secrets:
            try:
                secret = Secret(setting.env, _checked(_value(setting, settings.project, env)), setting.audience)
                self._placeholders[setting.env] = self.vault.keep(secret)
                self.named.setdefault(setting.env, secret)
            except _NoValue as why:
                if setting.is_flag:
                    raise UsageError(f"--secret {setting.env}: {why}.") from None
                self.notices.append(f"the secret {setting.env} is left out: {why}.")

    def _env_for_commands(self) -> dict[str, str]:
        """They run with all the person's rights, so they must not come upon the project's files."""
        env = without_project(os.environ | {"PATH": ":".join(search_path())}, self._settings.project)
        if lost := [name for name in os.environ if name not in env and re.search(_CHOOSES_AN_ACCOUNT, name)]:
            self.notices.append(
                f"the `from` commands of secrets do not get {', '.join(lost)}, and so may use another account. "
                "Move those settings out of the project."
            )
        return env

    @cached_property
    def _trusted_edge(self) -> "TrustedEdge | None":
        return edge_for(self.vault, self._settings)

    @property
    def edge(self) -> "Edge | None":
        return self._trusted_edge.edge if self._trusted_edge else None

    def added_to(self, plan: Plan) -> Plan:
        """From the first call on, the vault must gain nothing."""
        if self._trusted_edge is None:
            return plan
        return self._trusted_edge.added_to(replace(plan, env=plan.env | self._placeholders))


def edge_for(vault: Vault, settings: Settings) -> "TrustedEdge | None":
    if not vault.secrets:
        return None
    from moh.supervisor.secrets.trust import open_edge  # Late: cryptography is slow to load.

    java = find_program("java", settings.project)
    return open_edge(vault, settings.folders.cache, java)


def _value(setting: SecretSetting, project: str, env: dict[str, str]) -> str:
    if not setting.command:
        if setting.env not in os.environ:
            raise _NoValue("that variable is not set")
        return os.environ[setting.env]
    name, *arguments = map(os.path.expanduser, setting.command)
    program = name if os.path.isabs(name) else None if "/" in name else find_program(name, project)
    if program is None:
        raise _NoValue(f"`from` needs a full path, or a program on PATH outside the project: {name} is neither")
    for number, word in enumerate(words := [program, *arguments], 1):
        if leads_into(word, project):
            raise _NoValue(f"word {number} of `from` leads into the project, whose files commands can change")
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env=env, timeout=_COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise _NoValue(f"{name} did not end in {_COMMAND_SECONDS} s") from None
    except OSError as error:
        raise _NoValue(f"{name} did not start: {error.strerror}") from None
    if done.returncode:
        raise _NoValue(f"{name} ended with code {done.returncode}. Run it yourself to see why")
    return os.fsdecode(done.stdout)


def _checked(value: str) -> str:
    if not SHORTEST_VALUE <= len(value := value.strip()) <= _LONGEST:
        raise _NoValue(f"its value must have from {SHORTEST_VALUE} to {_LONGEST:,} characters")
    if not value.isprintable():
        raise _NoValue("its value has several lines or a control character, which no header can hold")
    return value
