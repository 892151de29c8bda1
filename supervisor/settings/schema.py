"""The form of the configuration files as JSON Schema, and what to say when a file departs from it.

`validate` knows only the keywords that are used here. A library for them would take a tenth of every start to load.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any, cast

from moh.policy.verdicts import Level
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.source import KeyPath, Source, spell
from moh.worker.protocol.plan import Guarantee

Schema = dict[str, Any]
_MAX_REPORTED = 5


def _key(schema: Schema, description: str) -> Schema:
    return schema | {"description": description}


def _object(**keys: Schema) -> Schema:
    return {"type": "object", "properties": keys, "additionalProperties": False}


def _table(names: Schema, values: Schema) -> Schema:
    return {"type": "object", "propertyNames": names, "additionalProperties": values}


def _list(items: Schema, at_least: int = 0) -> Schema:
    return {"type": "array", "items": items, "minItems": at_least}


def _text(pattern: str, title: str) -> Schema:
    return {"type": "string", "pattern": f"^{pattern}$", "title": title}


def _one_of(choices: Iterable[str]) -> Schema:
    return {"enum": [str(choice) for choice in choices]}


def _file(**keys: Schema) -> Schema:
    return _object(**{"$schema": _key(_TEXT, "For editors: where the output of `moh schema` is saved.")}, **keys)


_TEXT = _text(r"[^\x00]+", "text that is not empty and has no NUL character")
_VALUE = _text(r"[^\x00]*", "text with no NUL character")
_NAME = _text(r"[^\x00-\x20/]+", "a name with no space, slash or control character")
_VARIABLE = _text(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable, without $ and without its value")
_ROUTE = _text(r"[^\x00-\x20/]+(/[^\x00-\x20]+)?", "spelled endpoint/model")
_METHOD = _text(r"[A-Za-z-]+", "one HTTP method, such as GET")
_PROXY = _text(r"[a-z0-9._-]+:[1-9][0-9]*", 'a host in lower case and a port, such as "proxy.example.com:3128"')
_FIXED_PATH = _text(r"/[^\x00$]+", "an absolute path with no variable")
_TEXTS = _list(_TEXT)
_WORDS = _list(_TEXT, at_least=1)
_SWITCH = {"type": "boolean"}
_AMOUNT = {"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 2**31}
_PRICE = {"type": "number", "minimum": 0, "maximum": 10**6}
_GUARANTEES = _list(_one_of(Guarantee))

_PERMISSIONS = _key(
    _object(
        allow=_key(_TEXTS, 'Rules that allow, such as "bash:npm test".'),
        ask=_key(_TEXTS, 'Rules that ask even in Auto-accept, such as "bash:git push".'),
        deny=_key(_TEXTS, 'Rules that deny, such as "read:.env".'),
        overrides=_key(
            _object(
                bashAllow=_key(_list(_WORDS), 'Commands to allow, by their first words: ["git", "status"].'),
                bashDeny=_key(_list(_WORDS), 'Commands to deny, by their first words: ["git", "push"].'),
                pathAllow=_key(_TEXTS, "Globs that may be read and written."),
                pathDeny=_key(_TEXTS, "Globs that may be neither read nor written."),
                tools=_key(
                    _table(_TEXT, _one_of(["allow", "ask", "deny"])),
                    'The answer for a whole tool, such as {"fetch": "ask"}.',
                ),
            ),
            "Rules, grouped by kind.",
        ),
    ),
    "What is allowed without a question, and what is refused.",
)
_PRICES = _object(
    input=_key(_PRICE, "For input tokens."),
    output=_key(_PRICE, "For output tokens."),
    cacheRead=_key(_PRICE, "For tokens read from the prompt cache. Without it, they cost as input does."),
    cacheWrite=_key(_PRICE, "For tokens written to the prompt cache. Without it, they cost as input does."),
) | {"required": ["input", "output"]}
_ENDPOINT = _object(
    name=_key(_NAME, "The part before the slash in endpoint/model."),
    type=_key(_one_of(["openai-compat", "openai", "anthropic", "replay"]), "The protocol."),
    baseUrl=_key(_TEXT, "The service's address. For replay, the recording's path, relative to this file."),
    apiKeyEnv=_key(_VARIABLE, "The environment variable that holds the key."),
    defaultModel=_key(_TEXT, "The model to use when only the endpoint is named."),
    maxOutputTokens=_key(_AMOUNT, "The most tokens in one reply."),
    contextWindow=_key(_AMOUNT, "The most tokens that its models take in, where moh does not know it."),
    headers=_key(_table(_TEXT, _TEXT), "More headers for each request. $VARIABLES expand in the values."),
    prices=_key(_PRICES, "What its models cost, in US dollars per million tokens."),
) | {"required": ["name", "type"]}
_EXTENSION = _object(
    name=_key(_NAME, "Shown with its questions and refusals."),
    command=_key(_WORDS, "The program and its arguments. Paths start from this file's folder."),
) | {"required": ["name", "command"]}
_SECRET = _object(
    env=_key(_VARIABLE, "The variable in which commands find the placeholder."),
    hosts=_key(_WORDS, "The hosts that get the value, each with a port or without."),
    methods=_key(_list(_METHOD, at_least=1), 'Only for these HTTP methods, such as "GET".'),
    paths=_key(_WORDS, 'Only for these paths and what lies under them, such as "/repos/acme".'),
    **{"from": _key(_WORDS, "A command that prints the value. Without it, the variable holds the value.")},
) | {"required": ["env", "hosts"]}
_LIMITS = _object(
    memoryMb=_key(_AMOUNT, "Memory, in megabytes."),
    processes=_key(_AMOUNT, "Processes and threads."),
    scratchMb=_key(_AMOUNT, "Scratch space, in megabytes."),
    outputMb=_key(_AMOUNT, "A command's output, in megabytes."),
    undoMb=_key(_AMOUNT, "What undo keeps of a project, in megabytes."),
)
_SANDBOX = _object(
    read=_key(_TEXTS, "More paths that commands may read. ~ and $VARIABLES expand."),
    env=_key(_list(_VARIABLE), "More environment variables that commands see."),
    sockets=_key(_TEXTS, 'Unix sockets of the host that commands may use, such as "$SSH_AUTH_SOCK".'),
    devices=_key(_TEXTS, 'Device files that commands may use, such as "/dev/nvidia*".'),
    limits=_key(_LIMITS, "What commands may use up."),
    auditPrograms=_key(_SWITCH, "Log every program that a command starts, for `moh audit`."),
    waive=_key(_GUARANTEES, "Guarantees to run without where the machine cannot give them. Only in config.json."),
)

_SERVER_KEYS = {
    "type": _key(_one_of(["stdio", "http", "streamable-http", "sse"]), "How it is reached. It may be left out."),
    "command": _key(_TEXT, "The program that is the server."),
    "args": _key(_list(_VALUE), "Its arguments."),
    "env": _key(_table(_VARIABLE, _VALUE), "Its variables. ${VAR} and ${VAR:-default} expand."),
    "cwd": _key(_TEXT, 'Where it starts, such as "." for the project.'),
    "url": _key(_TEXT, "The address of a server that speaks Streamable HTTP."),
    "headers": _key(_table(_TEXT, _VALUE), "Sent to that address. A ${VAR} in one becomes a secret."),
    "disabled": _key(_SWITCH, "Leaves the server out."),
    "sandbox": _key(
        _object(
            read=_key(_TEXTS, "More paths that it may read."),
            write=_key(_TEXTS, 'Paths that it may change, such as "." for the project.'),
            net=_key(_TEXTS, 'Hosts that it may connect to, as in a `net` rule: "api.example.com:443".'),
        ),
        "What it gets beyond reading the project. Denies still hold.",
    ),
}

# Other agents read this file too, so keys that moh does not know are passed over.
_OPEN = {"additionalProperties": True}
MCP_FILE = _object(mcpServers=_table(_TEXT, _object(**_SERVER_KEYS) | _OPEN)) | _OPEN | {"required": ["mcpServers"]}
CONFIG = _file(
    permissions=_PERMISSIONS,
    level=_key(_one_of(Level), "The caution level that a conversation starts at. Only in config.json."),
    provider=_key(_ROUTE, "The model to use, as endpoint/model."),
    endpoints=_key(_list(_ENDPOINT), "Model services."),
    fallbacks=_key(_list(_ROUTE), "Models to try in order when the provider fails, as endpoint/model."),
    extensions=_key(_list(_EXTENSION), "Programs that may question or refuse each action."),
    mcpServers=_key(_table(_TEXT, _object(**_SERVER_KEYS)), "MCP servers, by name."),
    secrets=_key(_list(_SECRET), "Credentials that commands can use, and never see."),
    sandbox=_key(_SANDBOX, "What the sandbox lets in, and its limits."),
    browser=_key(_object(chromium=_key(_TEXT, "The path of Chromium.")), "The browser tool."),
)
POLICY = _file(
    permissions=_PERMISSIONS,
    endpoints=_key(_list(_ENDPOINT), "The only model services that moh may use."),
    proxies=_key(_list(_PROXY), "The only proxies that HTTPS_PROXY and its like may name."),
    extensions=_key(_list(_EXTENSION), "Programs that may question or refuse each action of every user."),
    sandbox=_key(
        _object(
            limits=_key(_LIMITS, "The most that a user's limits can be."),
            auditPrograms=_SANDBOX["properties"]["auditPrograms"],
            sockets=_key(_list(_FIXED_PATH), "The only Unix sockets that users may let in under an allow-list."),
        ),
        "What holds in every user's sandbox.",
    ),
    syslog=_key(_SWITCH, "Send each run's last hash to the system log."),
    forbidLevels=_key(_list(_one_of([Level.AUTO_ACCEPT, Level.YOLO])), "Levels that nobody may use."),
    forbidWaivers=_key(
        {"anyOf": [_SWITCH, _GUARANTEES], "title": f"true, false or a list of these: {', '.join(Guarantee)}"},
        "Guarantees that nobody may waive; true for all.",
    ),
)
_TYPES: dict[str, tuple[Any, str]] = {
    "object": (dict, "an object, in { }"),
    "array": (list, "a list, in [ ]"),
    "string": (str, "text, in double quotes"),
    "integer": (int, "a whole number in digits alone, such as 4096"),
    "number": (int | float, "a number without quotes, such as 2.5"),
    "boolean": (bool, "true or false"),
}


def validate(source: Source, schema: Schema) -> dict[str, Any]:
    content = cast(dict[str, Any], source.parse())
    if faults := list(islice(_faults(content, schema, (), schema), _MAX_REPORTED)):
        raise UsageError("\n".join(f"{source.locate(at)}: {problem}" for at, problem in faults))
    return content


def _faults(value: Any, schema: Schema, at: KeyPath, root: Schema) -> Iterator[tuple[KeyPath, str]]:
    if wanted := _should_be(value, schema):
        yield at, f"this should be {wanted}."
    elif "items" in schema:
        for index, item in enumerate(value):
            yield from _faults(item, schema["items"], (*at, index), root)
    elif "propertyNames" in schema:
        for name, item in value.items():
            yield from _faults(name, schema["propertyNames"], (*at, name), root)
            entry = schema["additionalProperties"]  # A key that is out of place in it most likely belongs in it.
            yield from _faults(item, entry, (*at, name), root=entry)
    elif known := schema.get("properties"):
        for name, item in value.items():
            if name in known:
                yield from _faults(item, known[name], (*at, name), root)
            elif not schema["additionalProperties"]:
                yield (*at, name), f"unknown key. {_suggest(name, schema, root)}"
        for name in schema.get("required", ()):  # Last, as a misspelled key is often why one is missing.
            if name not in value:
                yield (*at, name), "this key is required. Add it."


def _should_be(value: Any, schema: Schema) -> str | None:
    """None if the value itself fits, whatever it holds. Never repeats it: it may be a key pasted in the wrong place."""
    if "anyOf" in schema:
        return schema["title"] if all(any(_faults(value, each, (), each)) for each in schema["anyOf"]) else None
    if "enum" in schema:
        *others, last = map(repr, schema["enum"])
        return None if value in schema["enum"] else f"{', '.join(others)} or {last}"
    kind, spelled = _TYPES[schema["type"]]
    if not isinstance(value, kind) or (kind is not bool and isinstance(value, bool)):
        return spelled
    if kind is str and value.encode(errors="replace").decode() != value:
        return "text with no half of a surrogate pair"
    if kind is str and not re.fullmatch(schema["pattern"], value):
        return str(schema["title"])
    if kind is list and len(value) < schema["minItems"]:
        return "a list of at least one word"
    if kind is int and not schema["exclusiveMinimum"] < value < schema["exclusiveMaximum"]:
        return f"greater than {schema['exclusiveMinimum']} and less than {schema['exclusiveMaximum']}"
    if "maximum" in schema and not schema["minimum"] <= value <= schema["maximum"]:  # NaN is in no range.
        return f"from {schema['minimum']} to {schema['maximum']:,}"
    return None


def _suggest(name: str, holder: Schema, root: Schema) -> str:
    typed, siblings = name.lower(), {key.lower(): key for key in holder["properties"]}
    if typed not in siblings and (elsewhere := [key for key in _keys(root, ()) if key[-1].lower() == typed]):
        return f"It belongs at {' or '.join(map(spell, elsewhere))}."
    if nearest := get_close_matches(typed, siblings, 1):
        return f'Did you mean "{siblings[nearest[0]]}"?'
    return f"The keys here are {', '.join(siblings.values())}."


def _keys(schema: Schema, holder: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, key in schema.get("items", schema).get("properties", {}).items():
        yield (*holder, name)
        yield from _keys(key, (*holder, name))
