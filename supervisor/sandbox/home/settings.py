"""The person's settings for package managers and build tools, as commands get them.

Files and variables are passed on whole, but for credentials, proxies, and folders that commands could not write.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from moh.policy.credentials import looks_random, name_of, names_credential
from moh.policy.fence import Fence, within
from moh.policy.secrets import PLACEHOLDER
from moh.supervisor.sandbox.home import formats, netrc
from moh.supervisor.sandbox.home.credentials import ADDRESS, Credentials, sites_of
from moh.supervisor.sandbox.home.formats import Keys, Tree, leaves, rewritten
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.sources import (
    AUTHORITY,
    PROXY,
    REFERENCE,
    Sources,
    ToolSource,
    expanded,
    host_in,
    is_named,
    referred_to,
)
from moh.supervisor.sandbox.home.tools import SCRIPTS
from moh.supervisor.sandbox.textfile import read_settings
from moh.supervisor.sandbox.toolchains import ReadablePaths, names_in
from moh.supervisor.secrets.vault import Vault

_WRITTEN = r".*(?:CACHE|STORE|CACHE_PATH|DIRS?|FOLDER|GOBIN|INSTALL(?:_ROOT)?|LOG|BUNDLE_PATH)|(?:NPM_CONFIG_)?PREFIX"
_READ = r".*(?:FIND_LINKS|CONSTRAINTS?|SOURCE_.+_(?:DIRECTORY|LOCAL_REGISTRY))"
# No tool can parse it either, so none goes on without the person's index.
_UNREADABLE = '["moh could not read these settings outside the sandbox\n'
_NOT_UTF8 = "has bytes that are not UTF-8", "Save it as UTF-8"
_NO_ADDRESS = (
    "your own settings give no address for that index, and the project's do not count. "
    "Add it under the same name, as `poetry config repositories.NAME URL` does."
)


class ToolSettings:
    def __init__(self, fence: Fence, places: Places, reach: ReadablePaths) -> None:
        self._places, self._reach, self._sources = places, reach, Sources(fence, places, reach)
        self._project = fence.project
        self.files: dict[str, str] = {}  # By their paths in the private home.
        self.stand_ins: dict[str, bytes] = {}  # For files of the system's.
        self.env, self.notices = dict(self._sources.env), list(self._sources.notices)

    def pass_on(self, vault: Vault, let_in: Collection[str]) -> None:
        """Fills in what commands get, and lets in what it names."""
        vault.authorities += self._sources.authorities
        credentials = Credentials(vault, self._sources.authorities)
        credentials.trust_for([site for _, _, address in self._sources.addresses() for site in sites_of(address)])
        trees = [self._cleaned(source, credentials) for source in self._sources.found]
        logins = self._reach.resolve(self._places.expanded(os.environ.get("NETRC") or "~/.netrc"), noting=False)
        if logins and (text := netrc.copy_of(logins, self._project, self._sources, credentials, self.notices)):
            self.files[".netrc"] = text
        for name in SCRIPTS:
            path = self._places.outside(name)
            if (os.path.isfile(path) or names_in(path)) and not any(within(path, each) for each in let_in):
                self.notices.append(f"{path} is a script, so commands do not get it. To let it in, use sandbox.read.")
        for path in self._sources.authorities:
            self._reach.add(path)
        for source, tree in zip(self._sources.found, trees, strict=True):
            if any(secret.authorities == self._sources.authorities for secret in vault.secrets):
                # The edge's own list of authorities takes the place of these, which would shut it out.
                tree = rewritten(tree, _unless_authority) or {}
            if not source.form:
                self.env = tree | self.env
                continue
            text = _UNREADABLE if source.tree is None else formats.unparse(tree, source.form)
            if source.name:
                self.files[source.name] = text
            elif tree != formats.parse(read_settings(source.path), source.form) or self._is_hidden(source.path):
                self.stand_ins[source.path] = text.encode(errors="surrogateescape")

    def _is_hidden(self, path: str) -> bool:
        return path in self._reach.hidden or not os.stat(path).st_mode & 0o004

    def _cleaned(self, source: ToolSource, credentials: Credentials) -> Tree:
        if source.tree is None:
            why, remedy = ("cannot be parsed", "Mend the file") if source.is_utf8 else _NOT_UTF8
            self.notices.append(f"{source.path} {why}, so its tool fails in the sandbox. {remedy}.")
            return {}
        # The items of a list share their keys, so the whole list goes.
        barred = {keys for keys, value in leaves(source.tree) if _announces_credential(str(value))}
        tree = rewritten(source.tree, partial(self._value, source, credentials, barred)) or {}
        return dict(_with_clean_keys(tree, credentials))

    def _value(self, source: ToolSource, credentials: Credentials, barred: set[Keys], keys: Keys, value: Any) -> Any:
        if not keys or is_named(PROXY, keys):
            return None
        if value in (None, True, False, "", "true", "false"):
            return value
        # In a key that holds an address, only what follows it says what the setting is.
        name = name_of(
            ADDRESS.sub(lambda found: found[0].rpartition(":")[2] if "/:" in found[0] else "", key) for key in keys
        )
        is_bundlers = keys[-1].startswith("BUNDLE_") and host_in(keys)
        try:
            if is_bundlers or names_credential(name, expanded(str(value))):
                return self._credential(source, credentials, keys, str(value))
            if keys in barred:
                return None
            return self._plain(credentials, keys, value) if isinstance(value, str) else value
        except ValueError:
            self.notices.append(
                f"{source.path}: {name.lower()} fails in the sandbox, as its credential cannot be kept secret. "
                "Use one of six or more characters, and in an address give it as the password."
            )
            return "https://left-out-by-moh.invalid/"

    def _credential(self, source: ToolSource, credentials: Credentials, keys: Keys, written: str) -> str | None:
        if (whole := re.fullmatch(REFERENCE, written)) and not referred_to(written):
            return written if whole[1] else None  # The variable may be one of `secrets`.
        value = expanded(written) if whole or "${" in written else written
        is_encrypted = source.form == "xml" and re.search(r"\{.+\}", value)
        if is_encrypted or not (sites := self._sources.sites_for(source.tool, keys)):
            if is_named(source.tool.login, keys) and source.form != "properties":
                self.notices.append(
                    f"{source.path}: {name_of(keys).lower()} is left out of the sandbox, as "
                    + ("it is encrypted." if is_encrypted else _NO_ADDRESS)
                )
            return None
        kept = credentials.for_setting(keys[-1], value, sites)
        if whole:  # The project's settings often refer to the same variable.
            self.env[whole[1] or whole[2]] = kept
        return kept

    def _plain(self, credentials: Credentials, keys: Keys, written: str) -> str | None:
        if is_named(AUTHORITY, keys):
            path = self._places.expanded(expanded(written))
            return None if "PRIVATE KEY" in written else path if os.path.isabs(path) else written
        value = credentials.in_addresses(expanded(written))
        if any(
            names_credential(name) and os.environ[name] in value for name in referred_to(written) if os.environ[name]
        ):
            return None
        for address in re.findall(r"file://(/[^\s,|]*)", value):
            self._reach.add_tool(unquote(address))
        if is_named(_READ, keys):
            words = [self._places.expanded(word) if word[0] in "~/" else word for word in value.split()]
            for path in filter(os.path.isabs, words):
                self._reach.add_tool(path)
            return " ".join(words) if words[1:] or not words else words[0]
        if is_named(_WRITTEN, keys) and value.startswith("/"):
            return ":".join(map(self._places.writable, value.split(":")))
        if is_named(".*_(?:ID|MIRROROF|REPLACE_WITH)|PATCH_.*_REV", keys):  # It is a name, however odd.
            return value
        words = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+|\s+""", value)
        kept = "".join(word for word in words if not _is_held_back(word))
        return kept if kept.strip() else None


def _announces_credential(text: str) -> bool:
    """After `Bearer`, or an option such as `--token`, the next word is one."""
    options = (word for word in text.split() if re.fullmatch(r"--[\w-]+", word))
    return any(names_credential(name_of([word])) for word in options) or bool(re.search(r"\b(?:Bearer|Basic) ", text))


def _is_held_back(word: str) -> bool:
    """For a value, or one word of a list of options such as `-Dhttp.proxyHost=proxy`."""
    options = re.findall(r"""(?:^|[;\s"'])([\w.:+-]+)=""", word)  # A database's address has several.
    if any(names_credential(name_of([option])) or is_named(PROXY, (option,)) for option in options):
        return True
    rest = PLACEHOLDER.sub("", ADDRESS.sub("", word))
    return looks_random(rest) or bool(re.search(r":(?:\w+/)?[^/@:]*@", rest))


def _unless_authority(keys: Keys, value: Any) -> Any:
    return None if is_named(AUTHORITY, keys) and value not in (True, False, "true", "false") else value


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
