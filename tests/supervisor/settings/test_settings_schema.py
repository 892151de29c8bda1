"""moh's check of a configuration file agrees with a whole implementation of JSON Schema."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from moh.supervisor.errors import UsageError
from moh.supervisor.settings.document import parse_document
from moh.supervisor.settings.schema import CONFIG, MCP_FILE, POLICY, validate
from moh.supervisor.settings.source import Source
from moh.supervisor.settings.values import Prices

ODD = [None, True, 0, 1, -1, 2**31, 2**31 - 1, 1.5, "", "a b", "a/b", "\0", "$A", "deny", [], [[]], ["a"], {}, {"a": 1}]


def example(schema, rng):
    """A value that fits, but for a rare slip."""
    if rng.random() < 0.06:
        return rng.choice(ODD)
    if "anyOf" in schema:
        return example(rng.choice(schema["anyOf"]), rng)
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if "items" in schema:
        return [example(schema["items"], rng) for _ in range(rng.randrange(3))]
    if "propertyNames" in schema:
        return {rng.choice(["a", "a", "a b", ""]): example(schema["additionalProperties"], rng)}
    if "properties" in schema:
        keys = {name: key for name, key in schema["properties"].items() if rng.random() < 0.3}
        keys |= {name: schema["properties"][name] for name in schema.get("required", ()) if rng.random() < 0.9}
        unknown = {"other": 1} if rng.random() < 0.05 else {}
        return {name: example(key, rng) for name, key in keys.items()} | unknown
    return {"string": "word", "integer": 7, "number": 0.25, "boolean": False}[schema["type"]]


def complaint(value, schema=CONFIG):
    try:
        assert validate(Source("moh.json", json.dumps(value)), schema) == value
    except UsageError as error:
        return str(error)
    return None


@pytest.mark.parametrize("schema", [CONFIG, POLICY, MCP_FILE], ids=["config", "policy", "mcp"])
def test_it_accepts_what_json_schema_does(schema):
    schema, rng = json.loads(json.dumps(schema)), random.Random(1)
    Draft202012Validator.check_schema(schema)
    fits, values = Draft202012Validator(schema).is_valid, [example(schema, rng) for _ in range(1000)]
    assert 100 < sum(map(fits, values)) < 900
    assert [value for value in values if fits(value) != (complaint(value, schema) is None)] == []


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"sandbox": {"env": ["NAME\n"]}}, "sandbox.env[0]: this should be the name of an environment variable"),
        ({"sandbox": {"limits": {"undoMb": 1.0}}}, "sandbox.limits.undoMb: this should be a whole number"),
        ({"mcpServers": {"a": {"net": []}}}, "mcpServers.a.net: unknown key. It belongs at sandbox.net."),
        ({"mcpServers": {"a": {"env": {"A B": ""}}}}, "mcpServers.a.env.A B: this should be the name of"),
        ({"extensions": [{"nam": "a", "command": ["a"]}]}, 'extensions[0].nam: unknown key. Did you mean "name"?'),
    ],
)
def test_the_first_line_names_the_cause(value, expected):
    assert complaint(value).startswith(f"moh.json, line 1, {expected}")


def test_limits_come_in_the_order_in_which_consent_was_recorded():
    document = parse_document(Source("moh.json", '{"sandbox": {"limits": {"undoMb": 1, "memoryMb": 2}}}'))
    assert document.limits == (("memoryMb", 2), ("undoMb", 1))


def priced(prices):
    text = '{"endpoints": [{"name": "a", "type": "openai", "prices": ' + prices + "}]}"
    return parse_document(Source("moh.json", text)).endpoints[0].prices


def test_an_endpoint_states_its_prices():
    assert priced('{"input": 0, "output": 2.5, "cacheRead": 1e-1}') == Prices(0, 2.5, 0.1, None)


@pytest.mark.parametrize("price", ["-0.5", "NaN", "Infinity", "1e999", "9" * 400, '"3"', "true", "null"])
def test_a_price_is_a_finite_number_and_not_negative(price):
    with pytest.raises(UsageError, match=r"moh\.json, line 1"):
        priced('{"input": 1, "output": ' + price + "}")
