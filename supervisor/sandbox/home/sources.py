"""Finding the person's settings for package managers and build tools, and the indexes that they name.

Only the person's own settings say which index a credential is for. Nothing in the project is read.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct

from moh.policy.credentials import name_of
from moh.policy.fence import Fence, within
from moh.policy.secrets import Site
from moh.supervisor.sandbox.environment import search_path
from moh.supervisor.sandbox.home.credentials import ADDRESS, sites_of
from moh.supervisor.sandbox.home.encodings import NotUtf8, tree_of
from moh.supervisor.sandbox.home.formats import Keys, Tree, leaves, rewritten
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.tools import TOOLS, PackageTool
from moh.supervisor.sandbox.textfile import read_settings, read_text
from moh.supervisor.sandbox.toolchains import ReadablePaths

# Patterns for a setting's name, as tools.py spells it.
PROXY = (
    r"(?:.*_)?(?:(?:HTTPS?|ALL|NO|NON)_?)?PROXY(?:_?(?:HOSTS?|PORT|USER|PASSWORD))?"
    r"|(?:SETTINGS_PROXIES|PROXY_SERVERS)_.*"
)
AUTHORITY = r"(?:.*_)?(?:CA|CA_?FILE|CAINFO|CA_CERTS?|CERT|HTTPS_?CA_?FILE_?PATH|SSL_VERIFY)"
REFERENCE = r"\$\{(?:env\.)?(\w+)(?:\?|:?-[^}]{0,1000}+)?\}|\$([A-Z_][A-Z0-9_]+)"


class ToolSource(Struct):
    """One file, or one tool's variables."""

    tool: PackageTool
    tree: Tree | None
    path: str = "the environment"
    form: str = ""
    name: str = ""  # Of its copy in the private home. A file of the system's has none, and stays where it is.
    is_utf8: bool = True  # False if that is why it has no tree.


def is_named(pattern: str, keys: Keys) -> re.Match[str] | None:
    return re.fullmatch(pattern, name_of(keys))


def _is_variable_of(tool: PackageTool, name: str) -> bool:
    return name.upper().startswith(tool.variables)


def expanded(text: str) -> str:
    return re.sub(REFERENCE, lambda found: os.environ.get(found[1] or found[2], found[0]), text)


def referred_to(text: str) -> list[str]:
    return [name for found in re.finditer(REFERENCE, text) if (name := found[1] or found[2]) in os.environ]


def host_in(keys: Keys) -> str | None:
    """The address in a key such as npm's `//host/:_authToken`, or Bundler's `BUNDLE_GEMS__EXAMPLE__COM`."""
    if found := re.fullmatch(r"BUNDLE_(?!(?:BUILD|MIRROR|LOCAL|GEM|GITHUB_HTTPS)__)(.+__.+)", keys[-1]):
        address = found[1].lower().replace("___", "-").replace("__", ".")
        return address if "//" in address else f"//{address}"
    addresses = (ADDRESS.search(re.sub(r":[a-zA-Z_]+$|(?i:^p?npm_config_)", "", expanded(key))) for key in keys)
    return next((address[0] for address in addresses if address), None)


def moving_variables() -> dict[str, str]:
    """Those that say where the person keeps things, for where `~` is their own home."""
    return {
        name: value
        for name, value in os.environ.items()
        for tool in TOOLS
        if name in tool.named_files
        or (_is_variable_of(tool, name) and any(is_named(each, (name,)) for each in tool.moves))
    }


class Sources:
    def __init__(self, fence: Fence, places: Places, reach: ReadablePaths) -> None:
        """Reads the settings, and tells `places` of those that they move."""
        self._fence, self._places, self._reach = fence, places, reach
        self.env: dict[str, str] = {}  # The variables that name a file, as commands get them.
        self.notices: list[str] = []
        variables = dict(os.environ)
        self.found = [source for tool in TOOLS if (source := self._variables(tool, variables)).tree]
        for tool in TOOLS:
            self.found += self._files(tool)

    def _variables(self, tool: PackageTool, variables: dict[str, str]) -> ToolSource:
        tree = {name: value for name, value in variables.items() if _is_variable_of(tool, name)}
        return self._without_moves(ToolSource(tool, tree))

    def _without_moves(self, source: ToolSource) -> ToolSource:
        def unless_moving(keys: Keys, value: Any) -> Any:
            for pattern, name in source.tool.moves.items():
                if is_named(pattern, keys) and isinstance(value, str):
                    path = expanded(value.replace("${user.home}", "~")).split(":")[0]
                    return None if self._places.move(name, path) else value
            return value

        if source.tree:
            source.tree = rewritten(source.tree, unless_moving) or {}
        return source

    def _files(self, tool: PackageTool) -> Iterator[ToolSource]:
        for variable, form in tool.named_files.items():
            path = self._places.expanded(os.environ.get(variable, ""))
            if os.path.isabs(path) and not within(path, self._fence.project):
                self.env[variable] = (
                    path if path == "/dev/null" else f"{self._fence.private_home}/.moh/{variable}.{form}"
                )
                yield from self._file(tool, path, form, f".moh/{variable}.{form}")
            elif variable in os.environ:
                self.env[variable] = os.environ[variable]
        for name, form in tool.files.items():
            program, _, in_prefix = name.partition(":")
            if in_prefix:
                if prefix := self._prefix_of(os.path.basename(program)):
                    yield from self._file(tool, f"{prefix}/{in_prefix}", form, "")
            elif os.path.isabs(name):
                yield from self._file(tool, name, form, "")
            else:
                yield from self._file(tool, self._places.outside(name), form, name)

    def _prefix_of(self, program: str) -> str | None:
        found = (path for folder in search_path() if os.access(path := f"{folder}/{program}", os.X_OK))
        real = next(filter(None, map(self._reach.resolve, found)), None)
        return real and os.path.dirname(os.path.dirname(real))

    def _file(self, tool: PackageTool, path: str, form: str, name: str) -> Iterator[ToolSource]:
        if not os.path.isfile(path):
            return
        if form == "xml" and not name and not self._adds_to_maven(path):
            return
        if real := self._reach.resolve(path, noting=False):
            try:
                yield self._without_moves(ToolSource(tool, tree_of(real, form), real, form, name))
            except NotUtf8:
                yield ToolSource(tool, None, real, form, name, is_utf8=False)
        elif not within(path, self._fence.project):
            self.notices.append(f"{path} leads into the project, where commands can change it, so they do not get it.")

    def _adds_to_maven(self, path: str) -> bool:
        """Maven comes with a file of comments, which would cost every start its parser."""
        text = "".join(part.rpartition("-->")[2] for part in read_settings(path).split("<!--"))
        has_own = os.path.exists(self._places.outside(".m2/settings.xml"))
        return has_own or any(sign in text for sign in ("<server>", "<proxy>", "<localRepository>", "<url>https", "@"))

    def texts(self) -> Iterator[tuple[ToolSource, Keys, str]]:
        for source in self.found:
            for keys, value in leaves(source.tree):
                if isinstance(value, str):
                    yield source, keys, expanded(value)

    @cached_property
    def authorities(self) -> tuple[str, ...]:
        """The files of certificates that the settings trust."""
        paths = (self._places.expanded(value) for _, keys, value in self.texts() if is_named(AUTHORITY, keys))
        real = (self._reach.resolve(path) for path in paths if os.path.isabs(path))
        # npm's `cert` and others hold a client's key.
        return tuple({path: 0 for path in real if path and "PRIVATE KEY" not in (text := read_text(path)) and text})

    def addresses(self) -> Iterator[tuple[ToolSource, Keys, str]]:
        """uv's variables give an index its name as `name=address`."""
        for source, keys, value in self.texts():
            for word in value.split() if not is_named(PROXY, keys) else ():
                label = re.match(r"([\w-]+)=", word)
                for found in ADDRESS.finditer(word):
                    yield source, (*keys, label[1]) if label else keys, found[0]

    def sites_for(self, tool: PackageTool, keys: Keys) -> tuple[Site, ...]:
        if address := host_in(keys):
            return sites_of(address)
        if not (login := is_named(tool.login, keys)):
            return ()
        named = [
            address
            for source, others, address in self.addresses()
            if source.tool is tool and (index := is_named(tool.index, others)) and index[1] == login[1]
        ]
        if tool.has_one_default and not login[1]:
            del named[1:]
        return tuple(dict.fromkeys(site for address in named for site in sites_of(address)))
