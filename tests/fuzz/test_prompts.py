"""What goes with a prompt: skills, mentions, and a schema for the answer."""

import json
import re

import yaml
from prompt_toolkit.document import Document

from moh.supervisor.agent.answer_schema import AnswerSchema
from moh.supervisor.agent.answers import Misfit
from moh.supervisor.agent.attachments import MOST_MENTIONS, attachments
from moh.supervisor.agent.front_matter import front_matter
from moh.supervisor.agent.guidance import LeftOut
from moh.supervisor.clients.interface import mentions
from moh.supervisor.errors import UsageError
from tests.fuzz.inputs import ODD_VALUES, SIGNS, spoiled, spoiled_tree
from tests.fuzzing import rounds

FRONT_MATTER = "name: a\ndescription: >\n  Use when: b\ntools: &t [c, {d: 'e'}]\nmore: *t\n? f\n: !!str g\n"


def test_front_matter_gives_lines_of_text_and_leaves_the_body():
    for choices in rounds(300):
        text = spoiled(choices, FRONT_MATTER, [*SIGNS, "[[[[[", "\\U00110000", "\\ud800"])
        try:
            fields, body = front_matter(f"---\n{text}\n---\nbody")
        except LeftOut as why:
            assert "deep" in str(why), text
            continue
        assert body.endswith("\nbody") and not any("\n" in value for value in fields.values()), text
        json.dumps(fields, ensure_ascii=False).encode()
        written = yaml.safe_dump({"description": text}, allow_unicode=choices.randrange(2))
        assert front_matter(f"---\n{written}---\n")[0] == {"description": " ".join(text.split())}, text


def test_a_file_is_attached_as_the_menu_spells_it(tmp_path):
    for choices in rounds(300):
        name = spoiled(choices, "my notes.txt", [sign for sign in SIGNS if not re.search("[/\0\n\r]", sign)])
        if not re.search(r"\w", name) or not (spelled := mentions.spelling(name)):
            continue
        (file := tmp_path / name).touch()
        calls = attachments(f"see {spelled} now", {}, str(tmp_path), "/home/me")
        assert [tmp_path / call.path for call in calls] == [file], name
        file.unlink()
        text = spoiled(choices, f"/a {spelled}, `@b` @~/c.py:12\n```\n@d/e.f\n```", edits=8)
        assert len(list(attachments(text, {}, str(tmp_path), str(tmp_path)))) <= MOST_MENTIONS
        if mention := mentions.at_cursor(Document(text, cursor := choices.randrange(len(text) + 1))):
            assert text[mention.start] == "@" and mention.start < cursor <= mention.end <= len(text), text


SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$id": "https://a.test/s",
    "type": "object",
    "required": ["a"],
    "properties": {"a": {"$ref": "#/$defs/b"}, "c": {"pattern": "^d+$"}, "e": {"multipleOf": 0.5}},
    "$defs": {"b": {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"enum": [1]}]}}},
}
ANSWER = {"a": [1, {"a": []}], "c": "dd", "e": 2}
DRAFTS = [f"http://json-schema.org/draft-0{number}/schema#" for number in (3, 4, 7)]


def test_a_schema_is_refused_or_can_judge_any_answer(tmp_path):
    path, spare = tmp_path / "schema.json", [*ODD_VALUES, "#/required", "#/type", "#/required/0", "http://[", "\ud800"]
    for choices in rounds(60):
        seed = SCHEMA | {"$schema": choices.choice([SCHEMA["$schema"], *DRAFTS])}
        path.write_text(text := json.dumps(spoiled_tree(choices, seed, spare)))
        try:
            schema = AnswerSchema(str(path))
        except UsageError:
            assert text != json.dumps(SCHEMA)
            continue
        schema.text.encode()
        for answer in (ANSWER, *(spoiled_tree(choices, ANSWER) for _ in range(5))):
            try:
                assert schema.parse(choices.choice(("%s", "So:\n```json\n%s\n```")) % json.dumps(answer)) == answer
            except Misfit:
                assert text != json.dumps(SCHEMA) or answer is not ANSWER
