"""The one grammar of rules, for flags, files and the prompt: `TOOL` or `TOOL:PATTERN`."""

import posixpath
import re
from collections.abc import Callable, Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from moh.policy import addresses, patterns
from moh.policy.actions import Action, Browse, Connect, Fetch, FileAccess, McpCall, ShellCommand
from moh.policy.fence import Fence, within
from moh.policy.patterns import Hosts, Paths, Pattern

MAX_RULE = 4096

_PARSERS: dict[str, Callable[[str, bool], Pattern]] = {
    "bash": patterns.parse_words,
    "read": patterns.parse_paths,
    "write": patterns.parse_paths,
    "edit": patterns.parse_paths,
    "fetch": patterns.parse_pages,
    "browser": patterns.parse_browsing,
    "net": patterns.parse_hosts,
    "mcp": patterns.parse_server_tools,
}
INSPECT = "inspect"  # Any command, for as long as it only looks. It takes no pattern.
TOOLS = tuple(_PARSERS)
_ANOTHER_RULE = re.compile(rf",\s*(?:{'|'.join(TOOLS)}):")
_OTHER_NAMES = {"shell": "bash", "sh": "bash", "exec": "bash", "web": "fetch", "webfetch": "fetch", "network": "net"}


class Effect(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    ASK = "ask"
    EXCEPT = "except"  # An allow of the system policy. It lifts that policy's wider denies, and grants nothing.

    @property
    def restricts(self) -> bool:
        return self in (Effect.DENY, Effect.ASK)


class Origin(StrEnum):
    SYSTEM = "system"
    USER = "user"
    FLAG = "flag"
    CONVERSATION = "conversation"  # Added at a prompt, whether for that conversation or saved for the project.
    PROJECT = "project"
    UNTRUSTED_PROJECT = "untrusted-project"


class BadRule(ValueError):
    """A rule or an action that is not well spelled. The message says what to write."""


class Rule(Struct, frozen=True):
    effect: Effect
    text: str  # As it was written.
    source: str  # A file's path, "flag", "conversation" or "saved".
    origin: Origin
    tool: str
    pattern: Pattern | None = None  # None covers all of the tool's actions.
    is_ask: bool = False  # An `ask` rule that `split_asks` made a deny.

    @property
    def is_administrators(self) -> bool:
        """Whether the system policy holds it. moh's own limits are as final, and come from no file."""
        return self.origin is Origin.SYSTEM and self.source.startswith("/")

    @property
    def keeper(self) -> str:
        """Who can change it."""
        return "the administrator" if self.is_administrators else "the person"


def parse_rule(text: str, effect: Effect, source: str, origin: Origin) -> Rule:
    if len(text) > MAX_RULE:
        raise BadRule(f"bad rule {text[:40]!r}...: a rule has at most {MAX_RULE:,} characters")
    if text.strip() == INSPECT:
        return Rule(effect, text, source, origin, INSPECT)
    try:
        tool, written = _split(text)
        if written is None:
            return Rule(effect, text, source, origin, tool)
        written = re.sub(r"(?<![\\\s])\s+\Z", "", written.lstrip()).replace("\t", " ")
        if not written:
            raise ValueError(f"the pattern is empty; `{tool}` with no colon covers all its actions")
        if not written.isprintable():
            raise ValueError("it holds a line break or an invisible character")
        if _ANOTHER_RULE.search(written):
            raise ValueError("it looks like a list of rules; give each one by itself")
        return Rule(effect, text, source, origin, tool, _PARSERS[tool](written, effect.restricts))
    except ValueError as error:
        raise BadRule(f"bad rule {text!r}: {error}") from None


def split_asks(rules: Iterable[Rule]) -> tuple[tuple[Rule, ...], tuple[Rule, ...]]:
    """The other rules; and each `ask` rule that has a pattern, as a deny.

    Such a rule covers just what that deny would. So whatever the deny would refuse is asked about.
    """
    others: list[Rule] = []
    asks: list[Rule] = []
    for rule in rules:
        if rule.effect is Effect.ASK and rule.pattern:
            asks.append(replace(rule, effect=Effect.DENY, is_ask=True))
        else:
            others.append(rule)
    return tuple(others), tuple(asks)


def spell_command(words: Iterable[str]) -> str:
    """The rule for commands that start with these words."""
    return "bash:" + " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """As shlex.quote, but a comma is quoted too, or the rule would look like a list."""
    return word if re.fullmatch(r"[\w@%+=:./~-]+", word) else "'" + word.replace("'", "'\"'\"'") + "'"


def folder_of(paths: Paths, fence: Fence) -> str:
    """The absolute folder, or file, that holds all that the pattern covers."""
    anchor = {"project": fence.project, "home": fence.home}.get(paths.anchor, "/")
    return normalise(posixpath.join(anchor, paths.folder))


def folders_of(deny: Paths, fence: Fence) -> list[str]:
    """A deny with a leading `/` covers that path under the project's root too."""
    folder = folder_of(deny, fence)
    return [folder, normalise(fence.project + folder)] if deny.anchor == "root" else [folder]


def normalise(path: str) -> str:
    """An absolute path without `.`, `..` or doubled slashes."""
    return "/" + posixpath.normpath(path).lstrip("/")


def reaches_past_fence(rule: Rule, fence: Fence) -> bool:
    """Whether this allows a private address, a path outside the project or an MCP server's tool."""
    pattern = rule.pattern
    if rule.effect is not Effect.ALLOW:
        return False
    if isinstance(pattern, Paths):
        return not within(folder_of(pattern, fence), fence.project)
    if isinstance(pattern, Hosts):
        if pattern.is_range:
            return addresses.scope_of(pattern.host) is not addresses.Scope.PUBLIC
        return pattern.host == patterns.PRIVATE or pattern.host.rpartition(".")[2] == addresses.LOCALHOST
    return rule.tool in ("read", "mcp")


def check_rule(rule: Rule, fence: Fence) -> None:
    """Raises BadRule for a rule that parses but could never hold: a list, or a write that is always asked about.

    This is for what the person writes. A rule that moh has stored is only parsed, so that it always opens.
    """
    try:
        patterns.check_single(rule.text.partition(":")[2].strip(), rule.pattern, rule.effect.restricts)
    except ValueError as error:
        raise BadRule(f"bad rule {rule.text!r}: {error}") from None
    if rule.effect is not Effect.ALLOW or rule.tool == "read" or not isinstance(rule.pattern, Paths):
        return
    folder = folder_of(rule.pattern, fence)
    if not within(folder, fence.project):
        raise BadRule(
            f"bad rule {rule.text!r}: a write outside the project is asked about every time, and no rule can allow it;"
            f" remove the rule, or give a path from the project's root, such as `{rule.tool}:src/**`"
        )
    if fence.protects(folder) and not any(within(git_dir, folder) for git_dir in fence.git_dirs):
        raise BadRule(
            f"bad rule {rule.text!r}: {fence.who_obeys(folder)} obeys that path, so a write to it is asked about every"
            " time; remove the rule"
        )


def parse_action(text: str, cwd: str, home: str) -> Action:
    """An action spelled like a rule. Raises BadRule."""
    try:
        tool, subject = _split(text)
        if not subject or not subject.strip():
            raise ValueError("say what to judge after a colon, as in `bash:git status` or `write:src/a.py`")
        match tool:
            case "bash":
                return ShellCommand(subject, cwd)
            case "read" | "write" | "edit":
                first, slash, rest = subject.partition("/")
                return FileAccess(tool, posixpath.join(cwd, home + slash + rest if first == "~" else subject))
            case "fetch":
                return Fetch(subject.strip())
            case "browser":
                verb, _, url = subject.strip().partition(" ")
                patterns.check_verb(verb)
                if not url:
                    raise ValueError(f"name the page, as in `browser:{verb} https://example.com/`")
                return Browse(verb, url.strip())
            case "mcp":
                names = patterns.parse_server_tools(subject.strip(), denying=False).names
                if len(names) < 2:
                    raise ValueError(f"name the tool, as in `mcp:{names[0]}/TOOL`")
                return McpCall(*names)
            case _:
                host, port = addresses.split_port(subject.strip())
                addresses.parse_host(host)
                return Connect(host, None if port is None else addresses.parse_port(port))
    except ValueError as error:
        raise BadRule(f"bad action {text[:200]!r}: {error}") from None


def _split(text: str) -> tuple[str, str | None]:
    tool, colon, rest = text.partition(":")
    tool = tool.strip()
    if tool in TOOLS:
        return tool, rest if colon else None
    name = re.split(r"[\s(]", tool)[0].lower()
    if name == INSPECT:
        raise ValueError(f"`{INSPECT}` is a rule by itself, for every command")
    if "__" in name:
        raise ValueError("an MCP server's tool is written like `mcp:SERVER/TOOL`")
    if name in ("glob", "grep"):
        raise ValueError(f"`{name}` is judged as `read`; write `read` or `read:PATH`")
    if name in TOOLS and name != tool.lower():
        raise ValueError(f"a colon follows the tool's name, as in `{name}:PATTERN`")
    raise ValueError(f"`{tool}` is not a tool; {patterns.nearest(_OTHER_NAMES.get(name, name), (*TOOLS, INSPECT))}")
