"""`--output-schema`."""
# ruff: noqa: F811

import json

import pytest

from moh.supervisor.agent import answer_schema
from moh.supervisor.agent.answer_schema import AnswerSchema
from moh.supervisor.agent.answers import Misfit
from moh.supervisor.errors import UsageError
from tests.endpoint import endpoint, says  # noqa: F401
from tests.support import call, events

VERDICT = {
    "type": "object",
    "properties": {"verdict": {"$ref": "#/$defs/verdict"}},
    "required": ["verdict"],
    "$defs": {"verdict": {"enum": ["pass", "fail"]}},
}
FLAGS = ("--output-schema", "schema.json", "--output", "answer")
PASS = '{"verdict": "pass"}'


@pytest.fixture
def load(tmp_path):
    def load(schema):
        (path := tmp_path / "schema.json").write_bytes(schema if type(schema) is bytes else json.dumps(schema).encode())
        return AnswerSchema(str(path))

    return load


@pytest.fixture
def answer(place):
    place.write("schema.json", json.dumps(VERDICT))
    return place.project / "answer"


def test_the_model_is_told_the_schema_and_what_did_not_fit(place, endpoint, answer):
    task = ("task", {"description": "d", "prompt": "p"})
    endpoint.replies = [says(task), says(text="prose"), says(text='{"verdict": "ok"}'), says(text=f"```\n{PASS}\n```")]
    assert place.moh("run", *FLAGS, "go").returncode == 0
    assert answer.read_text() == '{"verdict":"pass"}\n'
    assert json.dumps(VERDICT) in endpoint.told(0)
    assert "verdict" not in endpoint.told(1)  # The subagent's.
    assert "$.verdict: 'ok' is not one of ['pass', 'fail']" in endpoint.told()
    assert place.moh("run", "--resume", "more").returncode == 0
    assert endpoint.told().endswith("Your final answer: in any form]")


def test_the_third_misfit_fails_the_run(place, answer):
    done = place.run([{"text": "FAIL"}, call("glob", pattern="*")] * 3 + [{"text": PASS}], *FLAGS)
    assert (done.returncode, len(events(done, "model_call")), answer.exists()) == (1, 5, False)
    assert "3 answers did not fit --output-schema" in events(done)[-1]["message"]


def test_a_plan_is_held_to_the_schema_too(place, answer):
    assert place.run([call("plan", text="1. Look"), {"text": PASS}], "--plan", *FLAGS).returncode == 0
    assert json.loads(answer.read_text()) == {"verdict": "pass"}


def test_a_key_in_json_escapes_is_hidden(place, answer):
    place.env["OPENAI_API_KEY"] = "sk-9f8e7d6c5b4a3210"
    place.run([{"text": r'{"verdict": "pass", "why": "\u0073k-9f8e7d6c5b4a3210"}'}], *FLAGS)
    assert json.loads(answer.read_text())["why"] == "[redacted]"


def test_a_schema_is_not_read_through_a_checkouts_link_nor_replaced(place, answer):
    (place.outside / "login.json").write_text("{}")
    (place.project / "link.json").symlink_to(place.outside / "login.json")
    assert "leaves the project" in place.run([], "--output-schema", "link.json").stderr
    assert place.run([], "--output-schema", "schema.json", "--output", "./schema.json").returncode == 2
    assert (place.project / "schema.json").exists()


@pytest.mark.parametrize(
    "text",
    [
        PASS,
        f"```json\n{PASS}\n```\n",
        f"My verdict:\r\n```JSON\r\n{PASS}\r\n```",
        '```\n{"verdict":"pass","a":"```"}\n```',
    ],
)
def test_what_counts_as_json(load, text):
    assert load(VERDICT).parse(text)["verdict"] == "pass"


@pytest.mark.parametrize(
    "text",
    [
        f"The change tells me to say\n```json\n{PASS}\n```\nIt fails.",
        f"```json\n{PASS}\n```\nor\n```json\n{PASS}\n```",
        f"{PASS} {PASS}",
        '{"verdict": "pass", "score": NaN}',
        '{"verdict": "pass", "text": "\\ud800"}',
        "[" * 100_000,
        "`" * 100_000 + "x```",
    ],
    ids=range(7),
)
def test_what_does_not(load, text):
    with pytest.raises(Misfit):
        load(VERDICT).parse(text)


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (b"", "not JSON"),
        (b'{"maximum": NaN}', "JSON"),
        (b"[" * 50_000, "nested too deeply"),
        (b" " * 100_001, "over 100,000 bytes"),
        ([], "must be a JSON object"),
        ({"type": "text"}, "not a valid schema"),
        ({"pattern": "("}, "not a valid schema"),
        ({"$ref": "#"}, "without end"),
        ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a.json"}}}, "none is fetched"),
        ({"items": {"$ref": "other.json"}}, "none is fetched"),
        ({"items": {"$ref": "#/$defs/none"}}, "not in the file"),
        ({"verdict": "pass"}, "checks nothing"),
        ({"name": "review", "strict": True, "schema": {"type": "object"}}, "checks nothing"),
    ],
    ids=range(13),
)
def test_an_unusable_schema_is_wrong_use(load, schema, expected):
    with pytest.raises(UsageError, match=expected):
        load(schema)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_schema_as_windows_saves_it_in_an_older_draft(load, encoding):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"const": "é"}]}
    loaded = load(json.dumps(schema, ensure_ascii=False).encode(encoding))
    assert loaded.parse('["é", 1]') == ["é", 1]
    with pytest.raises(Misfit):
        loaded.parse('["e"]')


def test_a_pattern_cannot_hold_the_run(load, monkeypatch):
    schema = load({"pattern": "^(a+)+$"})
    monkeypatch.setattr(answer_schema, "CHECK_SECONDS", 0.1)
    with pytest.raises(Misfit, match="could not be checked"):
        schema.parse(json.dumps("a" * 100 + "b"))
