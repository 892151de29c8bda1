"""The form of the configuration files, and what to say when a file departs from it.

These are pydantic's core schemas, not BaseModel classes: the same validation and the same JSON Schema,
but ready in a sixth of the time, which every start with a configuration file would otherwise pay.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from pydantic_core import ErrorDetails, SchemaValidator, ValidationError
from pydantic_core import core_schema as core
from pydantic_core.core_schema import CoreSchema

from moh.policy.verdicts import Level
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.source import KeyPath, Source, spell
from moh.worker.protocol.plan import Guarantee

_MAX_REPORTED = 5


def _key(schema: CoreSchema, description: str, required: bool = False) -> core.TypedDictField:
    metadata = {"pydantic_js_updates": {"description": description}}
    return core.typed_dict_field(schema, required=required, metadata=metadata)


def _object(**keys: core.TypedDictField) -> CoreSchema:
    return core.typed_dict_schema(keys, extra_behavior="forbid")


def _one_of(choices: Iterable[str]) -> CoreSchema:
    return core.literal_schema([str(choice) for choice in choices])


def _file(**keys: core.TypedDictField) -> CoreSchema:
    return _object(**{"$schema": _key(_TEXT, "For editors: where the output of `moh schema` is saved.")}, **keys)


_TEXT = core.str_schema(pattern=r"^[^\x00]+$")
_VALUE = core.str_schema(pattern=r"^[^\x00]*$")
_NAME = core.str_schema(pattern=r"^[^\x00-\x20/]+$")
_VARIABLE = core.str_schema(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
_ROUTE = core.str_schema(pattern=r"^[^\x00-\x20/]+(/[^\x00-\x20]+)?$")
_METHOD = core.str_schema(pattern=r"^[A-Za-z-]+$")
_PATTERN_MEANS = {
    _METHOD["pattern"]: "one HTTP method, such as GET",
    _TEXT["pattern"]: "text that is not empty and has no NUL character",
    _VALUE["pattern"]: "text with no NUL character",
    _NAME["pattern"]: "a name with no space, slash or control character",
    _VARIABLE["pattern"]: "the name of an environment variable, without $ and without its value",
    _ROUTE["pattern"]: "spelled endpoint/model",
}
_TEXTS = core.list_schema(_TEXT)
_WORDS = core.list_schema(_TEXT, min_length=1)
_AMOUNT = core.int_schema(gt=0, lt=2**31)
_GUARANTEES = core.list_schema(_one_of(Guarantee))

_PERMISSIONS = _key(
    _object(
        allow=_key(_TEXTS, 'Rules that allow, such as "bash:npm test".'),
        ask=_key(_TEXTS, 'Rules that ask even in Auto-accept, such as "bash:git push".'),
        deny=_key(_TEXTS, 'Rules that deny, such as "read:.env".'),
        overrides=_key(
            _object(
                bashAllow=_key(core.list_schema(_WORDS), 'Commands to allow, by their first words: ["git", "status"].'),
                bashDeny=_key(core.list_schema(_WORDS), 'Commands to deny, by their first words: ["git", "push"].'),
                pathAllow=_key(_TEXTS, "Globs that may be read and written."),
                pathDeny=_key(_TEXTS, "Globs that may be neither read nor written."),
                tools=_key(
                    core.dict_schema(_TEXT, _one_of(["allow", "ask", "deny"])),
                    'The answer for a whole tool, such as {"fetch": "ask"}.',
                ),
            ),
            "Rules, grouped by kind.",
        ),
    ),
    "What is allowed without a question, and what is refused.",
)
_ENDPOINT = _object(
    name=_key(_NAME, "The part before the slash in endpoint/model.", required=True),
    type=_key(_one_of(["openai-compat", "openai", "anthropic", "replay"]), "The protocol.", required=True),
    baseUrl=_key(_TEXT, "The service's address. For replay, the recording's path, relative to this file."),
    apiKeyEnv=_key(_VARIABLE, "The environment variable that holds the key."),
    defaultModel=_key(_TEXT, "The model to use when only the endpoint is named."),
    maxOutputTokens=_key(_AMOUNT, "The most tokens in one reply."),
    contextWindow=_key(_AMOUNT, "The most tokens that its models take in, where moh does not know it."),
    headers=_key(core.dict_schema(_TEXT, _TEXT), "More headers for each request. $VARIABLES expand in the values."),
)
_EXTENSION = _object(
    name=_key(_NAME, "Shown with its questions and refusals.", required=True),
    command=_key(_WORDS, "The program and its arguments. Paths start from this file's folder.", required=True),
)
_SECRET = _object(
    env=_key(_VARIABLE, "The variable in which commands find the placeholder.", required=True),
    hosts=_key(_WORDS, "The hosts that get the value, each with a port or without.", required=True),
    methods=_key(core.list_schema(_METHOD, min_length=1), 'Only for these HTTP methods, such as "GET".'),
    paths=_key(_WORDS, 'Only for these paths and what lies under them, such as "/repos/acme".'),
    **{"from": _key(_WORDS, "A command that prints the value. Without it, the variable holds the value.")},
)
_LIMITS = _object(
    memoryMb=_key(_AMOUNT, "Memory, in megabytes."),
    processes=_key(_AMOUNT, "Processes and threads."),
    scratchMb=_key(_AMOUNT, "Scratch space, in megabytes."),
    outputMb=_key(_AMOUNT, "A command's output, in megabytes."),
    undoMb=_key(_AMOUNT, "What undo keeps of a project, in megabytes."),
)
_SANDBOX = _object(
    read=_key(_TEXTS, "More paths that commands may read. ~ and $VARIABLES expand."),
    env=_key(core.list_schema(_VARIABLE), "More environment variables that commands see."),
    sockets=_key(_TEXTS, 'Unix sockets of the host that commands may use, such as "$SSH_AUTH_SOCK".'),
    devices=_key(_TEXTS, 'Device files that commands may use, such as "/dev/nvidia*".'),
    limits=_key(_LIMITS, "What commands may use up."),
    auditPrograms=_key(core.bool_schema(), "Log every program that a command starts, for `moh audit`."),
    waive=_key(_GUARANTEES, "Guarantees to run without where the machine cannot give them. Only in config.json."),
)

_SERVER_KEYS = {
    "type": _key(_one_of(["stdio", "http", "streamable-http", "sse"]), "How it is reached. It may be left out."),
    "command": _key(_TEXT, "The program that is the server."),
    "args": _key(core.list_schema(_VALUE), "Its arguments."),
    "env": _key(core.dict_schema(_VARIABLE, _VALUE), "Its variables. ${VAR} and ${VAR:-default} expand."),
    "cwd": _key(_TEXT, 'Where it starts, such as "." for the project.'),
    "url": _key(_TEXT, "The address of a server that speaks Streamable HTTP."),
    "headers": _key(core.dict_schema(_TEXT, _VALUE), "Sent to that address. A ${VAR} in one becomes a secret."),
    "disabled": _key(core.bool_schema(), "Leaves the server out."),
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
MCP_FILE = core.typed_dict_schema(
    {"mcpServers": _key(core.dict_schema(_TEXT, core.typed_dict_schema(_SERVER_KEYS)), "", required=True)}
)
CONFIG = _file(
    permissions=_PERMISSIONS,
    level=_key(_one_of(Level), "The caution level that a conversation starts at. Only in config.json."),
    provider=_key(_ROUTE, "The model to use, as endpoint/model."),
    endpoints=_key(core.list_schema(_ENDPOINT), "Model services."),
    fallbacks=_key(core.list_schema(_ROUTE), "Models to try in order when the provider fails, as endpoint/model."),
    extensions=_key(core.list_schema(_EXTENSION), "Programs that may question or refuse each action."),
    mcpServers=_key(core.dict_schema(_TEXT, _object(**_SERVER_KEYS)), "MCP servers, by name."),
    secrets=_key(core.list_schema(_SECRET), "Credentials that commands can use, and never see."),
    sandbox=_key(_SANDBOX, "What the sandbox lets in, and its limits."),
    browser=_key(_object(chromium=_key(_TEXT, "The path of Chromium.")), "The browser tool."),
)
POLICY = _file(
    permissions=_PERMISSIONS,
    forbidLevels=_key(core.list_schema(_one_of([Level.AUTO_ACCEPT, Level.YOLO])), "Levels that nobody may use."),
    forbidWaivers=_key(
        core.union_schema(
            [core.bool_schema(), _GUARANTEES],
            custom_error_type="waivers",
            custom_error_message=f"Input should be true, false or a list of these: {', '.join(Guarantee)}",
        ),
        "Guarantees that nobody may waive; true for all.",
    ),
)


def validate(source: Source, schema: CoreSchema) -> dict[str, Any]:
    try:
        content: dict[str, Any] = SchemaValidator(schema).validate_python(source.parse(), strict=True)
    except ValidationError as invalid:
        # A misspelled key first: it is the reason why a required key is missing.
        errors = sorted(invalid.errors(include_url=False), key=lambda error: error["type"] != "extra_forbidden")
        lines = [f"{source.locate(error['loc'])}: {_explain(error, schema)}" for error in errors[:_MAX_REPORTED]]
        raise UsageError("\n".join(lines)) from None
    return content


_SHOULD_BE = {
    "dict_type": "an object, in { }",
    "list_type": "a list, in [ ]",
    "string_type": "text, in double quotes",
    "string_unicode": "text with no half of a surrogate pair",
    "int_type": "a whole number in digits alone, such as 4096",
    "too_short": "a list of at least one word",
}


def _explain(error: ErrorDetails, schema: CoreSchema) -> str:
    """Never repeats a value, which may be a key pasted in the wrong place."""
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key. {_suggest(error['loc'], schema)}"
        case "missing":
            return "this key is required. Add it."
        case "string_pattern_mismatch":
            return f"this should be {_PATTERN_MEANS[error['ctx']['pattern']]}."
        case kind if kind in _SHOULD_BE:
            return f"this should be {_SHOULD_BE[kind]}."
    return error["msg"].replace("Input", "this", 1) + "."


def _suggest(key_path: KeyPath, schema: CoreSchema) -> str:
    if key_path[0] == "mcpServers" and len(key_path) > 2:  # The second step is a name of the person's choosing.
        return _suggest(key_path[2:], _object(**_SERVER_KEYS))
    holder, typed = tuple(step for step in key_path[:-1] if isinstance(step, str)), str(key_path[-1]).lower()
    known = list(_keys(schema, ()))
    siblings = {key[-1].lower(): key[-1] for key in known if key[:-1] == holder}
    if typed not in siblings and (elsewhere := [key for key in known if key[-1].lower() == typed]):
        return f"It belongs at {' or '.join(map(spell, elsewhere))}."
    if nearest := get_close_matches(typed, siblings, 1):
        return f'Did you mean "{siblings[nearest[0]]}"?'
    return f"The keys here are {', '.join(siblings.values())}."


def _keys(schema: CoreSchema, holder: tuple[str, ...]) -> Iterable[tuple[str, ...]]:
    if schema["type"] == "list":
        yield from _keys(schema["items_schema"], holder)
    elif schema["type"] == "typed-dict":
        for name, key in schema["fields"].items():
            yield (*holder, name)
            yield from _keys(key["schema"], (*holder, name))
