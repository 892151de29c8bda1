import json

import pytest

from moh.supervisor.agent.tools.builtin import BUILT_IN
from moh.supervisor.agent.tools.registry import BadCall, ToolRegistry
from moh.supervisor.conversations.events import Call
from tests.supervisor.agent.tools.using import grep, outputs

TOOLS = ToolRegistry(BUILT_IN)
GIVEN = {"url": "http://a.test/", "ref": "e1", "text": "a", "key": "a", "path": "a", "direction": "up", "offset": 1}
BLANK = {"url": "", "ref": "", "text": "", "key": None, "path": "", "direction": "down", "offset": 0}
GIVEN |= {"width": 375, "height": 667, "script": "1"}
BLANK |= {"width": 0, "height": None, "script": ""}
USED = {
    "resize": "width height",
    "evaluate": "script ref",
    "navigate": "url",
    "snapshot": "offset",
    "read": "ref offset",
    "console": "offset",
    "scroll": "ref direction",
    "back": "",
    "screenshot": "path",
    "click": "ref",
    "type": "ref text",
    "select": "ref text",
    "press": "key ref",
    "upload": "ref path",
    "download": "ref path",
}


def parse(tool, **arguments):
    return TOOLS.parse(Call("1", tool, json.dumps(arguments)))


def test_a_browser_action_refuses_each_argument_that_it_would_ignore():
    (spec,) = (spec for spec in TOOLS.specs() if spec.name == "browser")
    for action in spec.parameters["properties"]["action"]["enum"]:
        used = {name: GIVEN[name] for name in USED[action].split()}
        assert (
            parse("browser", action=action, **BLANK | used).summary()
            == parse("browser", action=action, **used).summary()
        )
        for name in GIVEN.keys() - used.keys():
            with pytest.raises(BadCall, match=f"{action} has no use for {name}"):
                parse("browser", action=action, **used, **{name: GIVEN[name]})


def test_what_models_fill_in_is_tolerated():
    assert parse("job", action="list", id=0, wait=0) == parse("job", action="list")
    assert parse("grep", pattern="a", path="", glob=None) == parse("grep", pattern="a")
    assert parse("browser", action="type", ref="e1", text="").text == parse("write", path="a", content="").content == ""
    with pytest.raises(BadCall, match="no use for wait"):
        parse("job", action="list", wait=5)


def test_the_specs_are_small_and_plain():
    specs = {spec.name: spec for spec in TOOLS.specs()}
    own = [specs[name] for name in ("bash", "job", "read", "write", "edit", "glob", "grep", "fetch", "browser")]
    sent = json.dumps([{"name": s.name, "description": s.description, "input_schema": s.parameters} for s in own])
    assert len(sent) <= 6500
    assert not any(word in sent for word in ("$ref", "$defs", "anyOf", "null"))
    assert specs["edit"].parameters["properties"]["edits"]["items"] == {
        "type": "object",
        "properties": {"oldText": {"type": "string"}, "newText": {"type": "string"}, "replaceAll": {"type": "boolean"}},
        "required": ["oldText", "newText"],
    }


def test_a_glob_counts_beside_a_path_that_is_one_file(place):
    place.write("src/a.py", "word\n")
    told = outputs(place, [grep("word", path="src/a.py", glob=g) for g in ("*.py", "src/*", "!*.js", "*.js", "!*.py")])
    assert told[:3] == ["src/a.py:1:word"] * 3
    assert all("glob leaves it out" in output for output in told[3:])
