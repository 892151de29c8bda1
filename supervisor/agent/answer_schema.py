"""A JSON Schema that the turn's answer must fit. Nothing that it refers to is fetched."""

import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError, ValidationError  # type: ignore[import-untyped]
from jsonschema.validators import validator_for  # type: ignore[import-untyped]
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from moh.supervisor.agent.answers import Misfit
from moh.supervisor.errors import UsageError

if TYPE_CHECKING:
    from referencing._core import Resolver

MAX_BYTES = 100_000  # The model is sent all of it.
CHECK_SECONDS = 5  # A `pattern` can take for ever on some texts.
_MOST_ERRORS = 10
_LONGEST_ERROR = 300
_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description"}
# Only a reply's one and last block counts. One that the reply goes on to talk about may be a stranger's, quoted.
_FENCED = re.compile(r"(?:(?!```).)*+(`{3,}+)(?:json\b)?+(.*)\1", re.DOTALL | re.IGNORECASE)


class AnswerSchema:
    def __init__(self, path: str) -> None:
        try:
            with open(path, "rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES:,} bytes")
            with _time_limit():
                self._load(json.loads(content))
        except Exception as error:  # What jsonschema raises for a faulty schema shares no narrower class.
            raise UsageError(
                f"--output-schema {path}: {_why_unusable(error)}. "
                'Name a file that holds one whole JSON Schema, such as {"type": "object"}.'
            ) from None

    def _load(self, schema: Any) -> None:
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise ValueError('it must be a JSON object, in which any "$schema" is an address')
        self.text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
        self.text.encode()  # JSON can spell half of a character, which cannot be sent.
        kind = validator_for(schema, default=Draft202012Validator)
        kind.check_schema(schema)
        if schema.keys() - _ANNOTATIONS and not schema.keys() & kind.VALIDATORS.keys():
            raise ValueError("it checks nothing, as when it is a sample answer, or has the schema under another key")
        root = specification_with(kind.META_SCHEMA["$schema"]).create_resource(schema)
        nothing: Registry[Any] = Registry()  # The default registry would fetch.
        for target in {id(each): each for each in _targets(root, nothing.resolver_with_root(root))}.values():
            kind.check_schema(target)
        self._validator = kind(schema, registry=nothing)
        self._validator.is_valid(None)  # A reference that only leads to itself shows here.

    def parse(self, answer: str) -> object:
        """The answer's JSON value. Raises Misfit."""
        answer = answer.strip()
        fenced = _FENCED.fullmatch(answer) if answer.endswith("```") else None
        try:
            value = msgspec.json.decode(fenced[2] if fenced else answer)
        except (ValueError, RecursionError) as error:
            raise Misfit(f"it is not one JSON value and nothing else ({error})") from None
        try:
            with _time_limit():
                errors = list(islice(self._validator.iter_errors(value), _MOST_ERRORS))
        except Exception as error:  # Some faults of a schema show only when an answer leads to them.
            raise Misfit(f"it could not be checked ({error})") from None
        if errors:
            raise Misfit("; ".join(map(_described, errors)))
        return value


def _targets(resource: Resource[Any], resolver: "Resolver[Any]") -> Iterator[object]:
    """What its references name. The validator meets one only when an answer leads there."""
    for key in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and key in resource.contents:
            try:
                yield resolver.lookup(str(resource.contents[key])).contents
            except Unresolvable:
                raise ValueError(
                    f"its {key} {resource.contents[key]} is not in the file, and none is fetched"
                ) from None
    for part in resource.subresources():
        yield from _targets(part, resolver.in_subresource(part))


def _why_unusable(error: Exception) -> str:
    match error:
        case OSError(strerror=str(why)):
            return why
        case json.JSONDecodeError() | UnicodeError():
            return f"it is not JSON in UTF-8 ({error})"
        case SchemaError():
            return f"it is not a valid schema ({_described(error)})"
        case RecursionError():
            return "it is nested too deeply, or refers to itself without end"
    return str(error)


def _described(error: ValidationError | SchemaError) -> str:
    """A message quotes the whole value, and then says what is wrong with it."""
    text, half = f"{error.json_path}: {error.message}", _LONGEST_ERROR // 2
    return text if len(text) <= _LONGEST_ERROR else f"{text[:half]}…{text[-half:]}"


@contextmanager
def _time_limit() -> Iterator[None]:
    """Only a signal can stop a regular expression."""

    def expire(*_: object) -> None:
        raise TimeoutError(f"the check took over {CHECK_SECONDS} s")

    before = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, CHECK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
