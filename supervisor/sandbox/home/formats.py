"""Reading settings files into trees, and writing trees out again. Comments, which may hold old tokens, are lost."""

import re
from collections.abc import Callable, Iterator
from configparser import Error, RawConfigParser
from contextlib import suppress
from typing import Any

import msgspec

Tree = dict[str, Any]
Keys = tuple[str, ...]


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


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] not in "#;!"]


def _read_ini(text: str) -> Tree:
    parser = RawConfigParser(default_section="\n")
    try:
        parser.read_string(text)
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
    return word[1:-1] if word.startswith("'") else word


def _read_npmrc(text: str) -> Tree:
    tree: Tree = {}
    for line in _lines(text):
        found = re.match(r"""([^=]*)(?:=\s*("(?:\\.|[^"])*"|'[^']*'|(?:\\.|[^;#])*))?""", line)
        assert found
        key, value = _unquoted(found[1].strip()), "true" if found[2] is None else found[2].strip()
        with suppress(ValueError, msgspec.DecodeError):  # npm takes what is badly quoted as it stands.
            value = _unquoted(value) if value[:1] in "\"'" else re.sub(r"\\([;#\\])", r"\1", value)
        tree[key] = [*tree.get(key, ()), value] if key.endswith("[]") else value
    return tree


def _write_npmrc(tree: Tree) -> str:
    return _write_pairs(rewritten(tree, lambda _, value: _json(value) if re.search(r"[;#\n\\]", value) else value))


def _read_yarnrc(text: str) -> Tree:
    found = [re.fullmatch(r'("[^"]*"|\S+)\s+("(?:\\.|[^"])*"|\S+)\s*(?:#.*)?', line) for line in _lines(text)]
    if not all(found):
        raise ValueError
    return {_unquoted(line[1]): _unquoted(line[2]) for line in found if line}


def _write_yarnrc(tree: Tree) -> str:
    words = {key: value if re.fullmatch(r"true|false|\d+", value) else _json(value) for key, value in tree.items()}
    return "".join(f"{_json(key)} {word}\n" for key, word in words.items())


def _read_properties(text: str) -> Tree:
    lines = _lines(re.sub(r"\\\n\s*", "", text))
    found = (re.fullmatch(r"((?:\\.|[^\s=:])*)\s*[=:]?\s*(.*)", line) for line in lines)
    return {line[1]: re.sub(r"\\([:=#!])", r"\1", line[2]) for line in found if line}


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
    """None if it cannot be read. No parser's message is kept, as those quote the text."""
    try:
        tree = _FORMATS[form][0](text) or {}
        _json(tree)  # YAML can hold itself.
    except (ValueError, TypeError, RecursionError, msgspec.MsgspecError):
        return None
    return tree if isinstance(tree, dict) else None


def unparse(tree: Tree, form: str) -> str:
    return _FORMATS[form][1](tree) if tree else "<settings/>\n" if form == "xml" else ""
