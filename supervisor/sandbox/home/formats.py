"""Reading settings files into trees, and writing trees out again. Comments, which may hold old tokens, are lost."""

import re
from collections.abc import Callable, Iterator
from configparser import Error, RawConfigParser
from contextlib import suppress
from io import StringIO
from typing import Any

import msgspec

from moh.policy.credentials import looks_random

Tree = dict[str, Any]
Keys = tuple[str, ...]

_LONGEST = 250_000  # Characters. A file that `read_text` had to cut has more.
_DEEPEST, _MOST_VALUES = 32, 100_000
_QUOTED = r'"(?:\\.|[^"\\])*+"'
# Python's readers take quadratic time over a run of blanks, over many bad lines, and over a key of many parts.
_TOO_SLOW = {
    "ini": r"[^\S\r\n]{200}|\A(?:[^\r\n]*+[\r\n]++){5000}",
    "toml": rf"(?:\.[ \t]*+(?:[\w-]++|{_QUOTED}|'[^']*+')[ \t]*+){{100}}",
}
_BYTEWISE = ("ini", "npmrc", "pairs", "properties")  # These can hold bytes that are not UTF-8.


def _labelled(node: Tree | list[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict):
        yield from node.items()
        return
    for number, item in enumerate(node):
        yield str(item.get("id") or item.get("name") or number) if isinstance(item, dict) else "", item


def leaves(node: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if not isinstance(node, dict | list):
        yield keys, node
        return
    for label, child in _labelled(node):
        yield from leaves(child, (*keys, str(label)) if label else keys)


def rewritten(node: Any, change: Callable[[Keys, Any], Any], keys: Keys = ()) -> Any:
    """The tree with each leaf changed. One that becomes None is left out, and so is what that leaves empty."""
    if not isinstance(node, dict | list):
        return change(keys, node)
    pairs = [(key, rewritten(child, change, (*keys, str(key)) if key else keys)) for key, child in _labelled(node)]
    kept = [(key, child) for key, child in pairs if child is not None]
    if pairs and not kept:
        return None
    return dict(kept) if isinstance(node, dict) else [child for _, child in kept]


def is_within_limits(tree: Tree) -> bool:
    """With its aliases, a short YAML text can hold itself, or billions of values."""
    level: list[Any] = [tree]
    room = _MOST_VALUES
    for _ in range(_DEEPEST + 1):
        holders = [node for node in level if isinstance(node, dict | list)]
        if (room := room - sum(map(len, holders))) < 0 or not holders:
            return room >= 0
        level = [child for node in holders for child in (node.values() if isinstance(node, dict) else node)]
    return False


def _json(value: object) -> str:
    """YAML and TOML take it too, once the characters that they refuse or take for line ends are escaped."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _lines(text: str) -> list[str]:
    """Without comments, and without a token that was pasted on a line of its own."""
    lines = (line.strip() for line in re.split(r"[\r\n]", text))
    return [line for line in lines if line and line[0] not in "#;!" and not _is_stray_token(line)]


def _is_stray_token(line: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+", line) and re.search(r"\d", line)) and looks_random(line)


def _read_ini(text: str) -> Tree:
    parser = RawConfigParser(default_section="\n")
    try:
        parser.read_file(StringIO(text, newline=None))  # With the line ends that `open` knows.
    except Error:
        raise ValueError from None
    return {section: dict(parser[section]) for section in parser.sections()}


def _write_ini(tree: Tree) -> str:
    return "".join(f"[{section}]\n{_write_pairs(values, ' = ')}" for section, values in tree.items())


def _read_pairs(text: str) -> Tree:
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in _lines(text))}


def _write_pairs(tree: Tree, sign: str = "=") -> str:
    pairs = ((key, each) for key, value in tree.items() for each in (value if isinstance(value, list) else [value]))
    return "".join(f"{key}{sign}{value}".replace("\n", "\n    ") + "\n" for key, value in pairs)


def _unquoted(word: str) -> str:
    if word.startswith('"'):
        return msgspec.json.decode(word, type=str)
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] == "'" else word


def _read_npmrc(text: str) -> Tree:
    tree: Tree = {}
    for line in _lines(text):
        found = re.match(rf"""([^=]*)(?:=\s*({_QUOTED}|'[^']*'|(?:\\.|[^;#])*))?""", line)
        assert found
        key, value = _unquoted(found[1].strip()), "true" if found[2] is None else found[2].strip()
        with suppress(ValueError, msgspec.DecodeError):  # npm takes what is badly quoted as it stands.
            value = _unquoted(value) if value[:1] in "\"'" else re.sub(r"\\([;#\\])", r"\1", value)
        tree[key] = [*tree.get(key, ()), value] if key.endswith("[]") else value
    return tree


def _write_npmrc(tree: Tree) -> str:
    needs_quotes = re.compile(r"""[;#\r\n\\]|\A[\s"']|\s\Z""").search
    return _write_pairs(rewritten(tree, lambda _, value: _json(value) if needs_quotes(value) else value))


def _read_yarnrc(text: str) -> Tree:
    found = [re.fullmatch(rf'("[^"]*"|\S+)\s+({_QUOTED}|\S+)\s*(?:#.*)?', line) for line in _lines(text)]
    if not all(found):
        raise ValueError
    return {_unquoted(line[1]): _unquoted(line[2]) for line in found if line}


def _write_yarnrc(tree: Tree) -> str:
    words = {key: value if re.fullmatch(r"true|false|\d+", value) else _json(value) for key, value in tree.items()}
    return "".join(f"{_json(key)} {word}\n" for key, word in words.items())


def _read_properties(text: str) -> Tree:
    # A backslash joins two lines, unless it is escaped or ends a comment.
    lines = _lines(re.sub(r"(?m)^[ \t]*[#!].*|\\(?:(?:\r\n?|\n)[ \t]*|\Z)|(\\.)", r"\1", text))
    found = (re.fullmatch(r"((?:\\.|[^\s=:\\])*+)\s*[=:]?\s*(.*)", line) for line in lines)
    return {line[1]: re.sub(r"\\([:=#!])|(\\.)|\\\Z", r"\1\2", line[2]) for line in found if line}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list) else _json(value)


def _write_toml(tree: Tree, above: str = "") -> str:
    """Tables get headers, as the tools that edit their own settings expect."""
    tables = {above + _json(key): value for key, value in tree.items() if isinstance(value, dict)}
    own = (f"{_json(key)} = {_toml(value)}\n" for key, value in tree.items() if not isinstance(value, dict))
    return "".join([*own, *(f"[{name}]\n{_write_toml(table, f'{name}.')}" for name, table in tables.items())])


def _write_yaml(tree: Tree) -> str:
    """One line for each key, unquoted where it can be: Bundler reads no more of YAML than that."""
    keys = {key: key if re.fullmatch(r"[\w:][\w:/.-]*", str(key)) else _json(key) for key in tree}
    return "---\n" + "".join(f"{keys[key]}: {_json(value)}\n" for key, value in tree.items())


def _read_xml(text: str) -> Tree:
    from xml.etree import ElementTree  # Late: it takes 6 ms, and only Maven needs it.

    def content(element: Any) -> Tree | str:
        groups: dict[str, list[Tree | str]] = {}
        for child in element:
            groups.setdefault(child.tag.rpartition("}")[2], []).append(content(child))
        # One element of a kind is a list too if it has an id, so that it goes by that.
        tree = {tag: each if each[1:] or _has_id(each[0]) else each[0] for tag, each in groups.items()}
        return tree or (element.text or "").strip()

    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        raise ValueError from None
    return {root.tag.rpartition("}")[2]: content(root) or {}}


def _has_id(node: Tree | str) -> bool:
    return isinstance(node, dict) and "id" in node


def _write_xml(node: Any) -> str:
    if not isinstance(node, dict):
        return str(node).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    pairs = ((tag, each) for tag, value in node.items() for each in (value if isinstance(value, list) else [value]))
    return "".join(f"<{tag}>{_write_xml(each)}</{tag}>\n" for tag, each in pairs)


_FORMATS: dict[str, tuple[Callable[[str], Any], Callable[[Tree], str]]] = {
    "ini": (_read_ini, _write_ini),
    "npmrc": (_read_npmrc, _write_npmrc),
    "pairs": (_read_pairs, _write_pairs),
    "properties": (_read_properties, _write_pairs),
    "toml": (msgspec.toml.decode, _write_toml),
    "xml": (_read_xml, _write_xml),
    "yaml": (msgspec.yaml.decode, _write_yaml),
    "yarnrc": (_read_yarnrc, _write_yarnrc),
}


def parse(text: str, form: str) -> Tree | None:
    """None if it cannot be read, or is past a limit. No parser's message is kept, as those quote the text."""
    if len(text) > _LONGEST or (form in _TOO_SLOW and re.search(_TOO_SLOW[form], text)):
        return None
    with suppress(ValueError, TypeError, RecursionError, msgspec.MsgspecError):
        if isinstance(tree := _FORMATS[form][0](text) or {}, dict) and is_within_limits(tree):
            if form not in _BYTEWISE:
                _json(tree)  # YAML has keys that JSON has not.
            return tree
    return None


def unparse(tree: Tree, form: str) -> str:
    return _FORMATS[form][1](tree) if tree else "<settings/>\n" if form == "xml" else ""
