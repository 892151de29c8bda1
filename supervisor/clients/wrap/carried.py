"""Carrying the person's settings for an agent into its private home.

Guarantees: only the files that `agents.py` names are taken, so no stored login is. None is read through the project.
Does not: find a short password under a name that says nothing, or look into what is `shown`.
"""

import json
import os
import re
from contextlib import suppress

from moh.policy.credentials import looks_random, name_of, names_credential
from moh.supervisor.clients.wrap.agents import KnownAgent, SettingsFile
from moh.supervisor.conversations.redaction import REDACTED, is_dummy
from moh.supervisor.sandbox.home import folder, formats
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import ReadablePaths

_LARGEST = 64 << 20  # Claude Code keeps its history among its settings.
_VARIABLE = re.compile(r"(?:Bearer )?(?:\$\w+|\$\{\w+\}|\{env:\w+\}|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)")
_IN_ADDRESS = re.compile(r"(?<=//)[^/\s]*(?=@)")
_ASSIGNED = re.compile(r"(?<![\w-])([\w-]+)=([^\s&]+)")
_STRING = r'("(?:\\.|[^"\\])*+"?)'
_COMMENT, _LAST_COMMA = rf"(?s){_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", rf"{_STRING}|,(?=\s*[]}}])"


class CarriedSettings:
    def __init__(self, agent: KnownAgent, home: str, reach: ReadablePaths) -> None:
        moved = (f"{os.environ[name]}/{rest}" for name, rest in agent.moved_by.items() if os.environ.get(name))
        theirs = os.path.abspath(next(moved, f"{home}/{agent.folder}"))
        self.notices: list[str] = []
        self.links = {
            f"{agent.folder}/{name}": f"{theirs}/{name}" for name in agent.shown if reach.resolve(f"{theirs}/{name}")
        }
        self._agent = agent
        self._files: dict[str, str] = {}
        for file in agent.files:
            # A file that is usually beside the folder is inside it once that is moved.
            paths = (f"{theirs}/{os.path.basename(file.name)}", os.path.normpath(f"{theirs}/{file.name}"))
            tree = self._read(file, next(filter(None, map(reach.resolve, paths)), None)) | dict(file.overrides)
            if tree:
                self._files[os.path.normpath(f"{agent.folder}/{file.name}")] = _unparsed(file, tree)

    def _read(self, file: SettingsFile, path: str | None) -> formats.Tree:
        if path is None or not (text := read_text(path, _LARGEST)).strip():
            return {}
        if (tree := _parsed(file, text)) is None:
            self.notices.append(f"{path} cannot be parsed, so its settings are left out")
            return {}
        if lost := [".".join(keys) for keys, value in formats.leaves(tree) if _cleaned(keys, value) != value]:
            self.notices.append(f"credentials in {path} are left out: {', '.join(lost)}. See `moh manual wrap`")
        return formats.rewritten(tree, _cleaned) or {}

    def put_in(self, private_home: str, placeholder: str | None) -> None:
        files, links = dict(self._files), dict(self.links)
        if placeholder and (login := self._agent.key_login):
            # It is only linked to, so that it never takes the place of a login that was done inside.
            files[f"{self._agent.folder}/{login.name}.moh"] = login.text.replace("$KEY", placeholder)
            links[f"{self._agent.folder}/{login.name}"] = f"{login.name}.moh"
        # The home gets a second name, so that the record of these files is apart from that of the tools' settings.
        with suppress(FileExistsError):
            os.symlink(os.path.basename(private_home), f"{private_home}.agent")
        folder.update(f"{private_home}.agent", folder.Contents(files, spare_links=links))


def _parsed(file: SettingsFile, text: str) -> formats.Tree | None:
    """The keys that are to be taken. None if it cannot be read, or is past a limit."""
    tree = formats.parse(text, "toml") if file.name.endswith(".toml") else _read_json(text)
    if not isinstance(tree, dict):
        return None
    tree = {key: value for key, value in tree.items() if key in file.only or not file.only}
    return tree if formats.is_within_limits(tree) else None


def _read_json(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(re.sub(_LAST_COMMA, r"\1", re.sub(_COMMENT, r"\1", text)))
    return None


def _unparsed(file: SettingsFile, tree: formats.Tree) -> str:
    return formats.unparse(tree, "toml") if file.name.endswith(".toml") else json.dumps(tree, indent=2)


def _cleaned(keys: formats.Keys, value: object) -> object:
    """None for a credential. One that is a part of a longer value is hidden."""
    if not isinstance(value, str) or (_VARIABLE.fullmatch(value) and not looks_random(value)):
        return value
    name = name_of(keys[-1:])
    if names_credential(name) or name_of(keys[-2:-1]).endswith("HEADERS"):
        is_harmless = ("TOKENS" in name and value.isdecimal()) or (name.endswith("KEY") and is_dummy(value))
        return value if is_harmless else None
    value = _IN_ADDRESS.sub(_login_of, value)
    value = _ASSIGNED.sub(
        lambda pair: f"{pair[1]}={REDACTED}" if names_credential(name_of([pair[1]])) else pair[0], value
    )
    return re.sub(r"\S+", lambda word: REDACTED if looks_random(word[0]) else word[0], value)


def _login_of(found: re.Match[str]) -> str:
    """In a web address, the name alone may be a token. For ssh it is only an account, as in `git@`."""
    is_account = found.string.endswith("ssh://", 0, found.start()) and ":" not in found[0]
    return found[0] if is_account else REDACTED
