"""One configuration file, validated and turned into values. Whether they count is decided elsewhere."""

import os
import re
from collections.abc import Callable, Iterator
from string import Template
from typing import Any, TypeVar

from msgspec import Struct, convert

from moh.policy.fence import Fence, within
from moh.policy.rules import TOOLS, BadRule, Effect, Origin, Rule, check_rule, parse_rule, spell_command
from moh.policy.secrets import Audience, parse_path, parse_site
from moh.policy.verdicts import Level
from moh.supervisor.settings.mcp import parse_servers
from moh.supervisor.settings.schema import CONFIG, POLICY, validate
from moh.supervisor.settings.source import KeyPath, Source, spell
from moh.supervisor.settings.values import (
    HEADER_NAME,
    Endpoint,
    Extension,
    McpServer,
    Prices,
    SandboxSettings,
    SecretSetting,
)
from moh.worker.protocol.plan import Guarantee

T = TypeVar("T")

_LONE_DOLLAR = "a $ starts a variable's name. For a plain one, write $$."
LIMIT_FIELDS = {
    "memoryMb": "memory_mb",
    "processes": "processes",
    "scratchMb": "scratch_mb",
    "outputMb": "output_mb",
    "undoMb": "undo_mb",
}


class WrittenRule(Struct, frozen=True):
    """A rule as a file gives it, spelled in the one grammar."""

    effect: Effect
    text: str
    key_path: KeyPath


class Document(Struct, frozen=True):
    source: Source
    written_rules: tuple[WrittenRule, ...] = ()
    level: Level | None = None
    provider: str | None = None
    endpoints: tuple[Endpoint, ...] = ()
    fallbacks: tuple[str, ...] | None = None
    extensions: tuple[Extension, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    secrets: tuple[SecretSetting, ...] = ()
    sandbox: SandboxSettings = SandboxSettings()
    limits: tuple[tuple[str, int], ...] = ()  # Only those that the file sets, in one order, as consent compares them.
    chromium: str | None = None
    forbidden_levels: frozenset[Level] = frozenset()
    forbidden_waivers: frozenset[Guarantee] = frozenset()
    has_only_endpoints: bool = False  # It is the system policy, and permits no endpoints but its own.
    proxies: tuple[str, ...] | None = None
    syslog: bool = False
    notices: tuple[str, ...] = ()  # Shown only if its `sandbox` settings are used.

    def rules(self, origin: Origin, fence: Fence | None = None) -> list[Rule]:
        """With a fence, also refuses the rules that cannot hold in it."""
        rules = []
        for written in self.written_rules:
            effect = Effect.EXCEPT if origin is Origin.SYSTEM and written.effect is Effect.ALLOW else written.effect
            try:
                rules.append(parse_rule(written.text, effect, self.source.path, origin))
                if fence:
                    check_rule(rules[-1], fence)
            except BadRule as bad:
                raise self.source.error(written.key_path, str(bad)) from None
        return rules

    def texts(self, effect: Effect) -> tuple[str, ...]:
        return tuple(dict.fromkeys(written.text for written in self.written_rules if written.effect is effect))


def parse_document(source: Source, system: bool = False) -> Document:
    content = validate(source, POLICY if system else CONFIG)
    folder = os.path.dirname(source.path)
    for key in ("endpoints", "extensions"):
        names = set()
        for index, item in enumerate(content.get(key, ())):
            if item["name"] in names:
                raise source.error((key, index, "name"), f'"{item["name"]}" is taken by an earlier one. Rename one.')
            names.add(item["name"])
    sandbox = content.get("sandbox", {})
    notices: list[str] = []
    waivers = content.get("forbidWaivers") or ()
    chromium = content.get("browser", {}).get("chromium")
    return Document(
        source,
        written_rules=tuple(_written_rules(source, content.get("permissions", {}), system)),
        level=Level(content["level"]) if "level" in content else None,
        provider=content.get("provider"),
        endpoints=tuple(_endpoint(source, *numbered) for numbered in enumerate(content.get("endpoints", ()))),
        fallbacks=tuple(content["fallbacks"]) if "fallbacks" in content else None,
        extensions=tuple(
            Extension(item["name"], tuple(item["command"]), folder) for item in content.get("extensions", ())
        ),
        mcp_servers=tuple(parse_servers(source, content)),
        secrets=tuple(_secret(source, *numbered) for numbered in enumerate(content.get("secrets", ()))),
        sandbox=SandboxSettings(
            read=tuple(_sandbox_paths(source, "read", sandbox, notices)),
            sockets=tuple(_sandbox_paths(source, "sockets", sandbox, notices)),
            devices=tuple(_sandbox_paths(source, "devices", sandbox, notices)),
            env=tuple(sandbox.get("env", ())),
            audit_programs=sandbox.get("auditPrograms", False),
            waive=_waived(set(map(Guarantee, sandbox.get("waive", ())))),
        ),
        limits=tuple((name, sandbox["limits"][name]) for name in LIMIT_FIELDS if name in sandbox.get("limits", ())),
        chromium=_absolute(source, chromium) if chromium and "/" in chromium else chromium,
        forbidden_levels=frozenset(map(Level, content.get("forbidLevels", ()))),
        forbidden_waivers=frozenset(Guarantee if waivers is True else map(Guarantee, waivers)),
        has_only_endpoints=system and "endpoints" in content,
        proxies=tuple(content["proxies"]) if "proxies" in content else None,
        syslog=content.get("syslog", False),
        notices=tuple(notices),
    )


def _waived(named: set[Guarantee]) -> frozenset[Guarantee]:
    """Where no file can be denied, no secret file can be kept back either."""
    return frozenset(named | {Guarantee.SECRETS} if Guarantee.PATH_DENY in named else named)


def _written_rules(source: Source, permissions: dict[str, Any], system: bool) -> Iterator[WrittenRule]:
    overrides = permissions.get("overrides", {})
    for effect, rules, commands, paths in (
        (Effect.ALLOW, "allow", "bashAllow", "pathAllow"),
        (Effect.DENY, "deny", "bashDeny", "pathDeny"),
    ):
        for index, text in enumerate(permissions.get(rules, ())):
            yield WrittenRule(effect, text, ("permissions", rules, index))
        for index, words in enumerate(overrides.get(commands, ())):
            key_path = ("permissions", "overrides", commands, index)
            _check_words(source, key_path, words)
            yield WrittenRule(effect, spell_command(words), key_path)
        for index, glob in enumerate(overrides.get(paths, ())):
            for tool in ("read", "write"):
                yield WrittenRule(effect, f"{tool}:{glob}", ("permissions", "overrides", paths, index))
    for index, text in enumerate(permissions.get("ask", ())):
        _check_ask(source, ("permissions", "ask", index), text.strip(), system)
        yield WrittenRule(Effect.ASK, text, ("permissions", "ask", index))
    for tool, answer in overrides.get("tools", {}).items():
        yield WrittenRule(Effect(answer), tool, ("permissions", "overrides", "tools", tool))


def _check_ask(source: Source, key_path: KeyPath, text: str, system: bool) -> None:
    """A whole tool's ask only sets its default. Under this key it would promise more."""
    if text in ("bash", "write", "edit") or (system and text in TOOLS):
        yields_to = "any user's narrower allow" if system else "Auto-accept"
        raise source.error(
            key_path,
            f'"{text}" alone would give way to {yields_to}. Name what should ask, as in "bash:git push", "write:**" or '
            f'"net:*". To set only the default, write "overrides": {{"tools": {{"{text}": "ask"}}}}.',
        )


def _check_words(source: Source, key_path: KeyPath, words: list[str]) -> None:
    """Each word is taken as it stands, so these slips would make a deny that matches nothing."""
    for before, word in zip(("", *words), words, strict=False):
        if word in ("*", "**", "|", "||", "&", "&&", ";", ">", ">>", "<"):
            raise source.error(key_path, f'"{word}" is shell syntax. List only the first words of one command.')
        if " " in word and "/" not in word and not before.startswith("-"):
            raise source.error(key_path, f'"{word[:80]}" is given as one word; separate the words.')


def _endpoint(source: Source, index: int, item: dict[str, Any]) -> Endpoint:
    kind = item["type"]
    url, key_path = item.get("baseUrl"), ("endpoints", index, "baseUrl")
    if url is None:
        if kind in ("openai-compat", "replay"):
            raise source.error(key_path, f"an endpoint of type {kind} needs this key. Add it.")
    elif kind == "replay":
        url = _absolute(source, url)
    elif not url.lower().startswith(("http://", "https://")) or len(url.split()) > 1:
        raise source.error(key_path, "this should be an address that starts with https:// or http://.")
    headers, key_path = tuple(item.get("headers", {}).items()), ("endpoints", index, "headers")
    for name, value in headers:
        if not re.fullmatch(HEADER_NAME, name):  # Not quoted: it may be a whole header, with its key.
            raise source.error(
                key_path, 'a header\'s name has only letters, digits and dashes: {"api-key": "$MY_KEY"}.'
            )
        if not Template(value).is_valid():
            raise source.error((*key_path, name), _LONE_DOLLAR)
    return Endpoint(
        item["name"],
        kind,
        url,
        item.get("apiKeyEnv"),
        item.get("defaultModel"),
        item.get("maxOutputTokens"),
        headers,
        item.get("contextWindow"),
        convert(item["prices"], Prices) if "prices" in item else None,
    )


def _secret(source: Source, index: int, item: dict[str, Any]) -> SecretSetting:
    def parsed(key: str, parse: Callable[[str], T]) -> Iterator[T]:
        for position, text in enumerate(item.get(key, ())):
            try:
                yield parse(text)
            except ValueError as error:
                raise source.error(("secrets", index, key, position), f"{error}.") from None

    sites, paths = tuple(parsed("hosts", parse_site)), tuple(parsed("paths", parse_path))
    methods = tuple(method.upper() for method in item.get("methods", ()))
    return SecretSetting(item["env"], Audience(sites, methods, paths), tuple(item.get("from", ())))


def _sandbox_paths(source: Source, key: str, sandbox: dict[str, Any], notices: list[str]) -> Iterator[str]:
    folder = os.path.dirname(source.path)
    # An empty variable counts as unset: "$TOOLS/" must not become "/".
    variables = {name: value for name, value in os.environ.items() if value}
    for index, written in enumerate(sandbox.get(key, ())):
        key_path = ("sandbox", key, index)
        try:
            path = _absolute(source, Template(written).substitute(variables))
        except KeyError as unset:
            notices.append(f"{source.path}, {spell(key_path)}: ${unset.args[0]} is not set, so this path is left out.")
            continue
        except ValueError:
            raise source.error(key_path, _LONE_DOLLAR) from None
        if source.path.endswith("/moh.json") and within(path, folder) and not within(os.path.realpath(path), folder):
            # Commands can make links in the project, and so could choose what is let in.
            notices.append(f"{source.path}, {spell(key_path)}: a link out of the project is left out. Name its target.")
            continue
        yield path


def _absolute(source: Source, path: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(source.path), os.path.expanduser(path)))
