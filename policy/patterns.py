"""What follows the colon in a rule. Each parser raises ValueError with advice.

A pattern that could never match what its author meant is refused, since a deny that silently
matches nothing is worse than an error.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from moh.policy import addresses, urls
from moh.policy.globs import ANY_DEPTH, WIDE_SEPARATORS, Glob, escape, literal, parse_glob, split_literal

LOOKING = ("navigate", "snapshot", "read", "console", "scroll", "back", "screenshot", "resize")
ACTING = ("click", "type", "select", "press", "upload", "download", "evaluate")
ANY_HOST = "*"
PRIVATE = "private"
MCP_TOOL = r"[A-Za-z0-9_.:/-]{1,128}"
ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")

_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\["\\]|\\(?![$`]))*+"|\\.""")

# How a list is told from one name. These look at text in which all that is quoted or escaped is `_`.
# A deny that is a list denies nothing, so any separator counts, except in the usual forms. A mistaken allow costs only
# a question, so it is refused only where it is plainly a list.
_USUAL_IN_WORDS = (
    r" -\w,(?= -|$)"  # cut -d, -f1
    r"|(?<=\d),(?=\d)"  # sort -k1,1
    r"|(?<= )(?:[ugoa]*[-+=][rwxXst]*,)+[ugoa]+[-+=][rwxXst]*(?= |$)"  # chmod u+x,g+x
    r"| s,[^, ]*,[^, ]*,g?(?= |$)"  # sed s,a,b,
    r"|(?<=\S)\[[\w,-]+\]"  # pip install .[dev,test]
    # The value of an option that takes several, as in ps -o pid,comm.
    r"| (?:--[\w-]+=|-(?:[a-z]{0,3}o|e) |--(?:[a-z]+-)?(?:select|ignore|json|features|fields|format|tags|extras) )"
    r"[^ ,]+(?:,[^ ,]+)+(?= -|$)"
)
_LIST_OF_WORDS = (
    r"^[^\s,]*\s*,"  # rm,mv
    r"|^(\S+)\s.*,\s*\1(?:\s|$)"  # git status,git diff
    r"|,\s+\w+\s+\w"  # npm test, git status
    r"|^\[\w|\sbash:"
)
_MAYBE_LIST_OF_WORDS = f"[,{WIDE_SEPARATORS}]"
_USUAL_IN_PATHS = (
    r"\b(?:Next|Node|Nuxt|Nest|Vue|React|Express|Three)\.js(?= \w)"
    r"|(?<![^/])[A-Z][a-z]+(?<!file) \*\.(?:png|jpe?g|gif|heic|mov|mp[34]|pdf|docx?|xlsx?|md|txt)$"  # Screenshot *.png
    r"|\* copy\b"
    r"|^\([\w-]+\)$|^\[\.\.\.\w+\]$"  # The folders of routes: (auth) and [...slug]
    r"|[,;|](?=\])"  # `[,]` is a glob for one comma.
)
_END_OF_A_PATH = r"(?:[*/]|\.[A-Za-z]\w*)"
_LIST_OF_PATHS = (
    rf"{_END_OF_A_PATH}[,;| ]+[^,;| ]*[./*]"  # a.py b.py
    r"|\t| (?:read|write|edit):"
    r"""|^\([^)]*\)$|^\{[^}]*\}$|^\[[^]]*[./"'][^]]*\]$"""
)
_MAYBE_LIST_OF_PATHS = (
    rf"[,;|{WIDE_SEPARATORS}]"
    rf"|{_END_OF_A_PATH} "  # A space after what ends a path,
    r"|[ :](?:[*./]|~/)"  # or before what starts one. `my notes.txt` is one name.
)
_LIST_OF_PAGES = r"://.*(?:\*[,;|\s]|[,;|\s]\s*(?:/|\w+:))"


class Words(Struct, frozen=True, tag=True):
    """The first words of a command."""

    words: tuple[str, ...]
    variables: tuple[str, ...] = ()  # The `NAME=value` words in front.


class Paths(Struct, frozen=True, tag=True):
    anchor: Literal["project", "home", "root", "anywhere"]
    folder: str  # The leading names that have no wildcard, from the anchor.
    glob: Glob  # The rest.


class Hosts(Struct, frozen=True, tag=True):
    host: str  # A name, `*.name`, `*`, `private`, or a range.
    port: int | None = None

    @property
    def is_range(self) -> bool:
        return "/" in self.host


class Pages(Struct, frozen=True, tag=True):
    verb: str | None = None
    scheme: str | None = None
    host: str = ANY_HOST
    port: int | None = None
    glob: Glob = Glob((), deep=True)


class McpNames(Struct, frozen=True, tag=True):
    names: tuple[str, ...]  # An MCP server's, and perhaps that of one of its tools.


Pattern = Words | Paths | Hosts | Pages | McpNames


def nearest(word: str, choices: Iterable[str]) -> str:
    """Advice for a word that is none of the choices."""
    close = get_close_matches(word.lower(), list(choices), n=1)
    return f"did you mean `{close[0]}`?" if close else f"use one of {', '.join(choices)}"


def parse_words(text: str, denying: bool) -> Words:
    bare = _QUOTED.sub("_", text)
    if found := re.search(r"[;&|<>()`$]|(?:^|\s)#", bare):
        raise ValueError(f"`{found[0].strip()}` is shell syntax, and a rule names the first words of one command")
    if re.search(r"[*?]", bare):
        raise ValueError("a command's words take no wildcard; the first words alone cover all that follows them")
    if re.search(r"""['"\\]""", bare):
        raise ValueError("a quote is not closed")
    if re.search("[“”‘’]", bare):
        raise ValueError("curly quotes mean nothing to the shell; write straight ones, or none")
    words = text.split() if bare == text else shlex.split(text)
    start = next((at for at, word in enumerate(words) if not ASSIGNMENT.match(word)), None)
    if start is None or not posixpath.basename(words[start]):
        raise ValueError("it names no program")
    if re.search(r"\s", words[start]) and "/" not in words[start]:
        raise ValueError(f"`{words[start]}` is given as one word, and no program has that name; separate the words")
    if start and denying:
        raise ValueError("a deny sees through variables set in front; leave them out")
    return Words(tuple(words[start:]), tuple(words[:start]))


def parse_paths(text: str, denying: bool) -> Paths:
    bare = re.sub(r"\\\W", "_", text)
    if found := re.search(r"^!|^~\w+(?:/|$)|^\$[{A-Z]|\{[^}]*,|\\\w", bare):
        raise ValueError(
            f"`{found[0]}` means nothing in a glob, which takes `*`, `?`, `[a-z]`, `**`, `/` and a leading `~/`"
        )
    if re.fullmatch(r"""['"“‘].*['"”’]""", bare):
        raise ValueError("a glob takes no quotes, even around a space; leave them out")
    names = [name for name in text.split("/") if name not in ("", ".")]
    anchor: Literal["project", "home", "root", "anywhere"] = "project"
    if text.startswith("/"):
        anchor = "root"
    elif text.partition("/")[0] == "~":
        anchor, names = "home", names[1:]
    elif denying and text.strip("./") and ("/" not in text.rstrip("/") or text.startswith("**/")):
        anchor, names = "anywhere", [ANY_DEPTH, *names]
    # A folder's name covers what is in it, but the allow `src/*` stays on one level.
    glob = parse_glob(names, deep=denying or not names or text.endswith("/") or literal(names[-1]) is not None)
    folder, rest = split_literal(glob)
    if ".." in rest.names:
        raise ValueError("`..` cannot follow a wildcard")
    return Paths(anchor, folder, rest)


def parse_hosts(text: str, denying: bool) -> Hosts:
    if re.search(r"/(?![0-9])", text):
        raise ValueError("`net` takes a host and a port, such as `net:example.com:443`; `fetch` takes a URL")
    host, port = addresses.split_port(text)
    if "/" in host:
        host = str(addresses.network(host))
    else:
        host = _parse_site(host)
        if not host.startswith(ANY_HOST) and addresses.parse_host(host)[1] == host:
            host = str(addresses.network(host))
    return Hosts(host, None if port in (None, "*") else addresses.parse_port(port or ""))


def parse_pages(text: str, denying: bool) -> Pages:
    if "://" not in text:
        raise ValueError("a page is written like `https://example.com/**`")
    if "?" in text or "#" in text:
        raise ValueError("rules do not look at a URL's query or fragment; leave it out")
    scheme, host, port, path = urls.split_url(text)
    names = ["*".join(escape(unquote(run)) for run in name.split("*")) for name in path.split("/") if name]
    if any(name in (".", "..") or "/" in name or "\0" in name for name in names):
        raise ValueError("write the page's path without `.`, `..`, `%2F` or `%00`")
    number = None if port == "*" else addresses.parse_port(port) if port else urls.DEFAULT_PORTS[scheme]
    return Pages(None, scheme, _parse_site(host), number, parse_glob(names, denying or path[-1:] in ("", "/")))


def parse_browsing(text: str, denying: bool) -> Pages:
    verb, _, url = text.partition(" ")
    if "/" in verb or "." in verb:
        return parse_pages(text, denying)
    check_verb(verb)
    pages = parse_pages(url.strip(), denying) if url else Pages()
    return replace(pages, verb=verb)


def parse_server_tools(text: str, denying: bool) -> McpNames:
    server, slash, tool = text.partition("/")
    is_server = re.fullmatch(r"[A-Za-z0-9_.-]+", server) and "__" not in server
    if not is_server or (slash and not re.fullmatch(MCP_TOOL, tool)):
        raise ValueError("write `mcp:SERVER` or `mcp:SERVER/TOOL`, with no wildcard or list; `moh mcp` shows the names")
    return McpNames((server, tool) if slash else (server,))


def check_verb(verb: str) -> None:
    if verb not in LOOKING + ACTING:
        raise ValueError(f"`{verb}` is not a browser action; {nearest(verb, LOOKING + ACTING)}")


def check_single(text: str, pattern: Pattern | None, denying: bool) -> None:
    """Refuses a list, which parses as one odd name that nothing has."""
    if isinstance(pattern, Words):
        bare = " ".join(_QUOTED.sub("_", text).split())
        if "," in bare:
            bare = re.sub(_USUAL_IN_WORDS, " _", bare)
        found = re.search(_LIST_OF_WORDS, bare) or (denying and re.search(_MAYBE_LIST_OF_WORDS, bare))
        remedy = "put that word in quotes"
    elif isinstance(pattern, Paths):
        bare = re.sub(_USUAL_IN_PATHS, "_", re.sub(r"\\.", "_", text))
        found = re.search(_LIST_OF_PATHS, bare) or (denying and re.search(_MAYBE_LIST_OF_PATHS, bare))
        remedy = r"put a backslash before the comma, space or bracket, as in `a\,b`"
    elif isinstance(pattern, Pages):
        found, remedy = re.search(_LIST_OF_PAGES, text), "percent-encode the sign, as `%2C` for a comma"
    else:
        return
    if found:
        raise ValueError(f"it looks like a list; give each item a rule of its own. If it is one name, {remedy}")


def _parse_site(text: str) -> str:
    if text == ANY_HOST:
        return text
    name = text.removeprefix("*.")
    if "*" in name or name.startswith("."):
        raise ValueError("a host's wildcard is written like `*.example.com`, and a range like `10.0.0.0/8`")
    host, address = addresses.parse_host(name)
    if name != text and host == address:
        raise ValueError("a range of addresses is written like `10.0.0.0/8`")
    if re.fullmatch(r"[0-9]{1,5}(?:\.[0-9]+){0,2}", name):
        # To programs `443` and `192.168` are whole addresses. In a rule they were meant as a port and a range.
        raise ValueError("an address is written like `10.0.0.1`, a range like `10.0.0.0/8`, and a port like `*:443`")
    return host if name == text else f"*.{host}"
