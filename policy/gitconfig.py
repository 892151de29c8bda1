"""Reading git's configuration format, since the supervisor never runs git (see git-config(1), "Syntax")."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

_SECTION = r'\[(?P<section>[\w.-]*)(?:[ \t\r]+"(?P<subsection>(?:[^"\\\n]|\\.)*)")?\]'
_VALUE = r'(?:[^"\\#;\n]|\\\r\n|\\[\s\S]|"(?:[^"\\\n]|\\\r\n|\\[\s\S])*+")*+'
_TOKEN = re.compile(rf"[#;].*|{_SECTION}|(?P<key>[A-Za-z][\w-]*)(?:[ \t]*=(?P<value>{_VALUE}))?")
_NOTHING_YET = re.compile(r'\A(?:[ \t\r]|\\\r?\n|"")++')  # git drops spaces until a value has begun.
_ESCAPES = {"\n": "", "\r\n": "", "n": "\n", "t": "\t", "b": "\b"}
_NOTE = "# moh: a command added the remote "

# One setting or heading a line, with nothing that two parsers could read differently.
_PLAIN_LINE = re.compile(r'[ \t]*(?:\[\w+(?: "[^"\\]*")?\]|[\w-]+ *=[^"\\]*)?', re.ASCII)

# None of the keys below names a program or another file to obey. These may be set, changed and removed anywhere.
_PREFERENCE = (
    r"user\.(?:name|email)|core\.(?:filemode|autocrlf|eol|safecrlf|quotepath|sparsecheckout|sparsecheckoutcone)"
    r"|index\.sparse|gc\.auto|pull\.(?:rebase|ff)|push\.(?:default|autosetupremote)|fetch\.prune|init\.defaultbranch"
    r"|rebase\.auto(?:stash|squash)|merge\.(?:ff|conflictstyle)|rerere\.enabled|color\.\w+|advice\.\w+"
    r"|core\.repositoryformatversion|remote\..+\.tagopt|lfs\.repositoryformatversion|lfs\..+\.(?:access|locksverify)"
    r"|branch\..+\.(?:merge|rebase|description|(?:vscode|gh)-merge-base|github-pr-[\w-]+)"
)
# These may be set where they are not yet. Changing one could switch off what the person relies on.
_SET_ONCE = r"commit\.gpgsign|extensions\.worktreeconfig"
# What `git init`, `git clone` and set-up scripts write into a new repository.
_SET_UP = (
    r"core\.(?:bare|logallrefupdates|symlinks|ignorecase)|extensions\.(?:objectformat|refstorage)"
    r"|receive\.deny\w+|uploadpack\.allow\w+|http\.receivepack"
    r"|remote\..+\.(?:url|fetch|mirror|promisor|partialclonefilter)|branch\..+\.remote"
)
# `ext::sh -c ...` names a program, and so does a scheme that git does not know.
_NAMES_A_HELPER = re.compile(r"::|(?:\A|://)-|\A(?!(?:https?|ssh|git|file)://).*://")
_REMOTE_ADDRESS = re.compile(r"remote\.(.+)\.(?:url|pushurl)")


class Piece(NamedTuple):
    """A comment, a heading or a setting, and where it lies in the text."""

    kind: Literal["comment", "heading", "setting"]
    key: str  # `section.subsection.key`, or a heading's `section.subsection`. The subsection keeps its escapes.
    value: str
    start: int  # Of a setting, only the value counts.
    end: int


def pieces(text: str) -> Iterator[Piece]:
    prefix = ""
    for token in _TOKEN.finditer(text):
        if token["section"] is not None:
            prefix = token["section"].lower() + ("" if token["subsection"] is None else f".{token['subsection']}")
            yield Piece("heading", prefix, "", *token.span())
        elif token["key"]:
            raw = "true" if token["value"] is None else _NOTHING_YET.sub("", token["value"]).rstrip(" \t\r")
            value = re.sub(r'\\(\r\n|[\s\S])|"', lambda m: _ESCAPES.get(m[1], m[1] or ""), raw)
            yield Piece("setting", f"{prefix}.{token['key'].lower()}", value, *token.span("value"))
        else:
            yield Piece("comment", "", token[0], *token.span())


def settings(text: str) -> list[tuple[str, str]]:
    """Each (`section.subsection.key`, value), in order."""
    return [(piece.key, piece.value) for piece in pieces(text) if piece.kind == "setting"]


def heading(prefix: str) -> str:
    section, dot, subsection = prefix.partition(".")
    return f'[{section} "{subsection}"]' if dot else f"[{section}]"


def spelled(value: str) -> str:
    if value.isprintable() and value == value.strip() and not re.search(r'["\\#;]', value):
        return value
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def text_of(found: Iterable[tuple[str, str]]) -> str:
    """The reverse of `settings`."""
    lines = []
    for prefix, group in groupby(found, lambda setting: setting[0].rpartition(".")[0]):
        if prefix:
            lines += [heading(prefix), *(f"\t{key.rpartition('.')[2]} = {spelled(value)}" for key, value in group)]
    return "".join(f"{line}\n" for line in lines)


def is_include(key: str) -> bool:
    return key == "include.path" or (key.startswith("includeif.") and key.endswith(".path"))


def with_new_remotes_noted(old: str, new: str) -> str:
    """A command's remote gets a comment, which no command can remove unasked. Later runs send it no credential."""
    changed = set(settings(new)) - set(settings(old))
    added = remotes([(key, value) for key, value in changed if ":" in value]) - noted_remotes(new)
    mark = "\ufeff" if new.startswith("\ufeff") else ""
    return mark + "".join(f"{_NOTE}{name}\n" for name in sorted(added)) + new.removeprefix(mark)


def noted_remotes(text: str) -> set[str]:
    return set(re.findall(rf"{_NOTE}([^\r\n]*)", text))


def remotes(found: list[tuple[str, str]]) -> set[str]:
    """The names of the remotes to which these settings give an address."""
    return {address[1] for key, _ in found if (address := _REMOTE_ADDRESS.fullmatch(key))}


def only_adds_inert(old: str, new: str) -> bool:
    """Whether replacing a nested repository's configuration gives git nothing new to run."""
    added, old_lines = set(settings(new)) - set(settings(old)), set(old.split("\n"))
    return all(line.startswith(_NOTE) and line in old_lines for line in _intricate_lines(new)) and all(
        re.fullmatch(f"{_PREFERENCE}|{_SET_ONCE}|{_SET_UP}", key) and not _NAMES_A_HELPER.search(value)
        for key, value in added
    )


def is_harmless_change(old: str, new: str, other_remotes: Collection[str], *, may_add_remotes: bool) -> bool:
    """Whether this change to the project's own configuration names no program, and redirects no remote.

    All settings but the harmless ones must stay, in their order. So a remote cannot be removed, to be added anew.
    `other_remotes` have an address in another file.
    """
    before, after = settings(old), settings(new)
    old_keys, old_remotes = {key for key, _ in before}, {*remotes(before), *other_remotes}
    trackable = {".", *old_remotes, *remotes(after)}

    def is_harmless(key: str, value: str) -> bool:
        if re.fullmatch(_PREFERENCE, key) or (re.fullmatch(_SET_ONCE, key) and key not in old_keys):
            return True
        if re.fullmatch(r"branch\..+\.remote", key):  # git takes any other value for an address.
            return value in trackable
        # A remote that is named like an address or a path would take its place.
        if not (remote := re.fullmatch(r"remote\.(\w[\w.-]*)\.(url|fetch)", key)):
            return False
        if remote[2] == "fetch":
            return bool(re.fullmatch(rf"\+?refs/[^:]+:refs/remotes/{re.escape(remote[1])}/[^:]+", value))
        return may_add_remotes and remote[1] not in old_remotes and not _NAMES_A_HELPER.search(value)

    kept_before, kept_after = ([each for each in side if not is_harmless(*each)] for side in (before, after))
    return kept_before == kept_after and _intricate_lines(old) == _intricate_lines(new)


def _intricate_lines(text: str) -> list[str]:
    lines = text.split("\n")
    return [line for line in lines if not (line.replace("\t", "").isprintable() and _PLAIN_LINE.fullmatch(line))]
