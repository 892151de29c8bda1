"""The person's settings for package managers and build tools, as commands get them.

Files and variables are passed on whole, but for credentials, proxies, and folders that commands could not write.
Only the person's own settings say which index a credential is for. Nothing in the project is read.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from netrc import NetrcParseError, netrc
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from moh.policy.fence import Fence, within
from moh.policy.secrets import PLACEHOLDER, Site
from moh.supervisor.sandbox.environment import search_path
from moh.supervisor.sandbox.home import formats
from moh.supervisor.sandbox.home.credentials import (
    ADDRESS,
    Credentials,
    looks_random,
    name_of,
    names_credential,
    sites_of,
)
from moh.supervisor.sandbox.home.formats import Keys, Tree, leaves, rewritten
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.tools import SCRIPTS, TOOLS, PackageTool
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import ReadablePaths, names_in
from moh.supervisor.secrets.vault import Vault

# Patterns for a setting's name, as tools.py spells it.
_PROXY = (
    r"(?:.*_)?(?:(?:HTTPS?|ALL|NO|NON)_?)?PROXY(?:_?(?:HOSTS?|PORT|USER|PASSWORD))?"
    r"|(?:SETTINGS_PROXIES|PROXY_SERVERS)_.*"
)
_AUTHORITY = r"(?:.*_)?(?:CA|CA_?FILE|CAINFO|CA_CERTS?|CERT|HTTPS_?CA_?FILE_?PATH|SSL_VERIFY)"
_WRITTEN = r".*(?:CACHE|STORE|CACHE_PATH|DIRS?|FOLDER|GOBIN|INSTALL(?:_ROOT)?|LOG|BUNDLE_PATH)|(?:NPM_CONFIG_)?PREFIX"
_READ = r".*(?:FIND_LINKS|CONSTRAINTS?|SOURCE_.+_(?:DIRECTORY|LOCAL_REGISTRY))"
_REFERENCE = r"\$\{(?:env\.)?(\w+)(?:\?|:?-[^}]*)?\}|\$([A-Z_][A-Z0-9_]+)"
# No tool can parse it either, so none goes on without the person's index.
_UNREADABLE = '["moh could not read these settings outside the sandbox\n'


class _Source(Struct):
    """One file, or one tool's variables."""

    tool: PackageTool
    tree: Tree | None
    path: str = "the environment"
    form: str = ""
    name: str = ""  # Of its copy in the private home. A file of the system's has none, and stays where it is.


def _is(pattern: str, keys: Keys) -> re.Match[str] | None:
    return re.fullmatch(pattern, name_of(keys))


def _is_variable_of(tool: PackageTool, name: str) -> bool:
    return name.upper().startswith(tool.variables)


def _expanded(text: str) -> str:
    return re.sub(_REFERENCE, lambda found: os.environ.get(found[1] or found[2], found[0]), text)


def _referred_to(text: str) -> list[str]:
    return [name for found in re.finditer(_REFERENCE, text) if (name := found[1] or found[2]) in os.environ]


def _host_in(keys: Keys) -> str | None:
    """The address in a key such as npm's `//host/:_authToken`, or Bundler's `BUNDLE_GEMS__EXAMPLE__COM`."""
    if found := re.fullmatch(r"BUNDLE_(?!(?:BUILD|MIRROR|LOCAL|GEM|GITHUB_HTTPS)__)(.+__.+)", keys[-1]):
        address = found[1].lower().replace("___", "-").replace("__", ".")
        return address if "//" in address else f"//{address}"
    addresses = (ADDRESS.search(re.sub(r":[a-zA-Z_]+$|(?i:^p?npm_config_)", "", _expanded(key))) for key in keys)
    return next((address[0] for address in addresses if address), None)


def moving_variables() -> dict[str, str]:
    """Those that say where the person keeps things, for where `~` is their own home."""
    return {
        name: value
        for name, value in os.environ.items()
        for tool in TOOLS
        if name in tool.named_files or (_is_variable_of(tool, name) and any(_is(each, (name,)) for each in tool.moves))
    }


class ToolSettings:
    def __init__(self, fence: Fence, places: Places, reach: ReadablePaths) -> None:
        """Reads the settings, and tells `places` of those that they move."""
        self._fence, self._places, self._reach = fence, places, reach
        self.files: dict[str, str] = {}  # By their paths in the private home.
        self.stand_ins: dict[str, bytes] = {}  # For files of the system's.
        self.env: dict[str, str] = {}
        self.notices: list[str] = []
        variables = dict(os.environ)
        self._sources = [source for tool in TOOLS if (source := self._variables(tool, variables)).tree]
        for tool in TOOLS:
            self._sources += self._files(tool)

    def _variables(self, tool: PackageTool, variables: dict[str, str]) -> _Source:
        tree = {name: value for name, value in variables.items() if _is_variable_of(tool, name)}
        return self._without_moves(_Source(tool, tree))

    def _without_moves(self, source: _Source) -> _Source:
        def unless_moving(keys: Keys, value: Any) -> Any:
            for pattern, name in source.tool.moves.items():
                if _is(pattern, keys) and isinstance(value, str):
                    path = _expanded(value.replace("${user.home}", "~")).split(":")[0]
                    return None if self._places.move(name, path) else value
            return value

        if source.tree:
            source.tree = rewritten(source.tree, unless_moving) or {}
        return source

    def _files(self, tool: PackageTool) -> Iterator[_Source]:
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

    def _file(self, tool: PackageTool, path: str, form: str, name: str) -> Iterator[_Source]:
        if not os.path.isfile(path):
            return
        if form == "xml" and not name and not self._adds_to_maven(path):
            return
        if real := self._reach.resolve(path, noting=False):
            yield self._without_moves(_Source(tool, formats.parse(read_text(real), form), real, form, name))
        elif not within(path, self._fence.project):
            self.notices.append(f"{path} leads into the project, where commands can change it, so they do not get it.")

    def _adds_to_maven(self, path: str) -> bool:
        """Maven comes with a file of comments, which would cost every start its parser."""
        text = "".join(part.rpartition("-->")[2] for part in read_text(path).split("<!--"))
        has_own = os.path.exists(self._places.outside(".m2/settings.xml"))
        return has_own or any(sign in text for sign in ("<server>", "<proxy>", "<localRepository>", "<url>https", "@"))

    def _all(self) -> Iterator[tuple[_Source, Keys, str]]:
        for source in self._sources:
            for keys, value in leaves(source.tree):
                if isinstance(value, str):
                    yield source, keys, _expanded(value)

    @cached_property
    def authorities(self) -> tuple[str, ...]:
        """The files of certificates that the settings trust."""
        paths = (self._places.expanded(value) for _, keys, value in self._all() if _is(_AUTHORITY, keys))
        real = (self._reach.resolve(path) for path in paths if os.path.isabs(path))
        # npm's `cert` and others hold a client's key.
        return tuple({path: 0 for path in real if path and "PRIVATE KEY" not in (text := read_text(path)) and text})

    def _addresses(self) -> Iterator[tuple[_Source, Keys, str]]:
        """uv's variables give an index its name as `name=address`."""
        for source, keys, value in self._all():
            for word in value.split() if not _is(_PROXY, keys) else ():
                label = re.match(r"([\w-]+)=", word)
                for found in ADDRESS.finditer(word):
                    yield source, (*keys, label[1]) if label else keys, found[0]

    def _sites_for(self, tool: PackageTool, keys: Keys) -> tuple[Site, ...]:
        if address := _host_in(keys):
            return sites_of(address)
        if not (login := _is(tool.login, keys)):
            return ()
        named = [
            address
            for source, others, address in self._addresses()
            if source.tool is tool and (index := _is(tool.index, others)) and index[1] == login[1]
        ]
        if tool.default_index and not login[1]:
            named = named[:1] or [tool.default_index]  # The first outranks the rest.
        return tuple(dict.fromkeys(site for address in named for site in sites_of(address)))

    def pass_on(self, vault: Vault, let_in: Collection[str]) -> None:
        """Fills in what commands get, and lets in what it names."""
        credentials = Credentials(vault, self.authorities)
        credentials.trust_for([site for _, _, address in self._addresses() for site in sites_of(address)])
        trees = [self._cleaned(source, credentials) for source in self._sources]
        self._pass_netrc(credentials)
        for name in SCRIPTS:
            path = self._places.outside(name)
            if (os.path.isfile(path) or names_in(path)) and not any(within(path, each) for each in let_in):
                self.notices.append(f"{path} is a script, so commands do not get it. To let it in, use sandbox.read.")
        for path in self.authorities:
            self._reach.add(path)
        for source, tree in zip(self._sources, trees, strict=True):
            if any(secret.authorities == self.authorities for secret in vault.secrets):
                # The edge's own list of authorities takes the place of these, which would shut it out.
                tree = rewritten(tree, _unless_authority) or {}
            if not source.form:
                self.env = tree | self.env
                continue
            text = _UNREADABLE if source.tree is None else formats.unparse(tree, source.form)
            if source.name:
                self.files[source.name] = text
            elif tree != formats.parse(read_text(source.path), source.form) or self._is_hidden(source.path):
                self.stand_ins[source.path] = text.encode()

    def _is_hidden(self, path: str) -> bool:
        return path in self._reach.hidden or not os.stat(path).st_mode & 0o004

    def _cleaned(self, source: _Source, credentials: Credentials) -> Tree:
        if source.tree is None:
            self.notices.append(f"{source.path} cannot be parsed, so its tool fails in the sandbox. Mend the file.")
            return {}
        tree = rewritten(source.tree, partial(self._value, source, credentials)) or {}
        return dict(_with_clean_keys(tree, credentials))

    def _value(self, source: _Source, credentials: Credentials, keys: Keys, value: Any) -> Any:
        if _is(_PROXY, keys):
            return None
        if value in (None, True, False, "", "true", "false"):
            return value
        # In a key that holds an address, only what follows it says what the setting is.
        name = name_of(
            ADDRESS.sub(lambda found: found[0].rpartition(":")[2] if "/:" in found[0] else "", key) for key in keys
        )
        is_bundlers = keys[-1].startswith("BUNDLE_") and _host_in(keys)
        try:
            if is_bundlers or names_credential(name):
                return self._credential(source, credentials, keys, str(value))
            return self._plain(credentials, keys, value) if isinstance(value, str) else value
        except ValueError:
            self.notices.append(
                f"{source.path}: {name.lower()} fails in the sandbox, as its credential cannot be kept secret. "
                "Use one of six or more characters, and in an address give it as the password."
            )
            return "https://left-out-by-moh.invalid/"

    def _credential(self, source: _Source, credentials: Credentials, keys: Keys, written: str) -> str | None:
        if (whole := re.fullmatch(_REFERENCE, written)) and not _referred_to(written):
            return written if whole[1] else None  # The variable may be one of `secrets`.
        value = _expanded(written) if whole or "${" in written else written
        is_encrypted = source.form == "xml" and re.search(r"\{.+\}", value)
        if is_encrypted or not (sites := self._sites_for(source.tool, keys)):
            if _is(source.tool.login, keys) and source.form != "properties":
                self.notices.append(
                    f"{source.path}: {name_of(keys).lower()} is left out of the sandbox, as "
                    + ("it is encrypted." if is_encrypted else "your own settings give no address for that index.")
                )
            return None
        kept = credentials.for_setting(keys[-1], value, sites)
        if whole:  # The project's settings often refer to the same variable.
            self.env[whole[1] or whole[2]] = kept
        return kept

    def _plain(self, credentials: Credentials, keys: Keys, written: str) -> str | None:
        if _is(_AUTHORITY, keys):
            path = self._places.expanded(_expanded(written))
            return None if "PRIVATE KEY" in written else path if os.path.isabs(path) else written
        value = credentials.in_addresses(_expanded(written))
        if any(
            names_credential(name) and os.environ[name] in value for name in _referred_to(written) if os.environ[name]
        ):
            return None
        for address in re.findall(r"file://(/[^\s,|]*)", value):
            self._reach.add_tool(unquote(address))
        if _is(_READ, keys):
            words = [self._places.expanded(word) if word[0] in "~/" else word for word in value.split()]
            for path in filter(os.path.isabs, words):
                self._reach.add_tool(path)
            return " ".join(words) if words[1:] or not words else words[0]
        if _is(_WRITTEN, keys) and value.startswith("/"):
            return ":".join(map(self._places.writable, value.split(":")))
        words = re.split(r"(\s+)", value)
        # After an option such as `--token`, the next word is the credential.
        if any(re.fullmatch(r"--[\w-]+", word) and names_credential(name_of([word])) for word in words):
            return None
        kept = "".join(word for word in words if not _is_held_back(word))
        return kept if kept.strip() else None

    def _pass_netrc(self, credentials: Credentials) -> None:
        """Only the entries for the hosts of indexes. Go fetches private modules from the hosts in their names."""
        path = self._places.expanded(os.environ.get("NETRC") or "~/.netrc")
        if not os.path.isfile(path) or not (real := self._reach.resolve(path, noting=False)):
            return
        try:
            entries = netrc(real).hosts
        except (NetrcParseError, OSError, UnicodeError):
            self.notices.append(f"{path} cannot be parsed, so no index gets its credential from there. Mend the file.")
            return
        addresses = [address for _, _, address in self._addresses()]
        private = (value for _, keys, value in self._all() if keys[-1] in ("GOPRIVATE", "GONOPROXY"))
        addresses += [f"https://{each}" for value in private for each in value.split(",")]
        lines = []
        for host, (user, _, password) in entries.items():
            sites = tuple({site: 0 for each in addresses for site in sites_of(each) if site.host == host.lower()})
            if not sites:
                continue
            try:
                user, _, password = credentials.keep_pair(user, password, sites).partition(":")
                lines.append(f"machine {host} login {user or 'token'}{password and f' password {password}'}\n")
            except ValueError:
                self.notices.append(f"{path}: the password for {host} is too short to be kept secret, and is left out.")
        if lines:
            self.files[".netrc"] = "".join(lines)


def _is_held_back(word: str) -> bool:
    """For a value, or one word of a list of options such as `-Dhttp.proxyHost=proxy`."""
    option, sign, _ = word.partition("=")
    if sign and "//" not in option and (names_credential(name_of([option])) or _is(_PROXY, (option,))):
        return True
    rest = PLACEHOLDER.sub("", ADDRESS.sub("", word))
    return looks_random(rest) or bool(re.search(r":[^/@]*@", rest))


def _unless_authority(keys: Keys, value: Any) -> Any:
    return None if _is(_AUTHORITY, keys) and value not in (True, False, "true", "false") else value


def _with_clean_keys(node: Any, credentials: Credentials) -> Any:
    """A key may be an address too."""
    if isinstance(node, list):
        return [_with_clean_keys(each, credentials) for each in node]
    if not isinstance(node, dict):
        return node
    cleaned = {}
    for key, value in node.items():
        with suppress(ValueError):
            cleaned[credentials.in_addresses(str(key))] = _with_clean_keys(value, credentials)
    return cleaned
