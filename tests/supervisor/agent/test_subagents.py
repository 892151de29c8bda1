"""The task tool, and planning first."""

import json
import random

import pytest

from moh.supervisor.conversations.events import Call, ToolResult
from moh.supervisor.gate.client import No
from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.agent.tools.using import bash, read, reply, write
from tests.supervisor.driving import conversation
from tests.support import call, events


def task(name, **more):
    return "task", {"description": f"do {name}", "prompt": f"<{name}>", **more}


def of(name, *replies):
    """A subagent's recorded replies, and then its answer."""
    return [{"match": f"<{name}>", **each} for each in (*replies, {"text": f"answer of {name}"})]


def test_four_run_at_once_and_one_undo_takes_all_back(anywhere):
    replies = [reply(*map(task, "abcd"))]
    for name in "abcd":
        meet = f"touch {name}; until [ -e a -a -e b -a -e c -a -e d ]; do sleep 0.02; done"
        replies += of(name, reply(bash(meet), task("deeper")))
    done = anywhere.run(replies, "--auto-accept")
    own = [each for each in events(done, "tool_result") if "agent" not in each]
    assert sorted(each["output"] for each in own) == [f"answer of {n}\n[Files: added {n}.]" for n in "abcd"]
    assert sorted(each["agent"] for each in events(done, "permission_granted")) == [1, 2, 3, 4]
    assert len(events(done, "subagent_started")) == 4
    assert "[subagent 3, exit 0] touch c" in anywhere.moh("audit").stdout
    anywhere.moh("undo")
    assert not list(anywhere.project.glob("[abcd]"))


def test_what_the_parent_read_does_not_let_a_subagent_overwrite(place):
    place.write("a", "old")
    place.run([reply(read("a")), reply(task("x")), *of("x", reply(write("a", "new")))], "--auto-accept")
    assert (place.project / "a").read_text() == "old"


def test_a_read_only_subagent_gets_no_write_allow_from_its_neighbour(place):
    replies = [reply(task("x", readOnly=True), task("y"))]
    replies += of("x", reply(bash("sleep 0.5; touch x"))) + of("y", reply(read("none")), reply(bash("touch y")))
    place.run(replies, "--allow", "inspect", "--allow", "write")
    assert [path.name for path in place.project.glob("[xy]")] == ["y"]


@pytest.mark.parametrize("seed", range(4))
async def test_a_subagent_is_never_allowed_what_its_parent_is_not(here, seed):
    chance = random.Random(seed)
    here.write("a", "text")
    rules = ["bash", "bash:cat", "bash:touch", "inspect", "write", "write:src/**", "read:a"]
    flags = [word for rule in chance.sample(rules, 3) for word in (chance.choice(["--allow", "--deny"]), rule)]
    actions = [read("a"), read("/etc/hostname"), bash("cat a"), bash("touch t"), write("src/w", ""), write("w", "")]
    async with conversation(here, *flags, *chance.choice([[], ["--auto-accept"]])) as talk:

        async def no(question):
            return No()

        async def is_allowed(action, *tasks):
            calls = [(Call("c", name, json.dumps(arguments)),) for name, arguments in (*tasks, action)]
            talk.answer, talk.events, talk.replies = no, [], [*calls, *[()] * len(calls)]
            assert await talk.engine.turn("go", 5)
            return next(each for each in talk.events if isinstance(each, ToolResult)).status == "ok"

        for action in actions:
            parent = await is_allowed(action)
            assert await is_allowed(action, task("x")) == parent
            looks = action in actions[:3]
            assert await is_allowed(action, task("x", readOnly=True)) <= (parent and looks)


@pytest.mark.parametrize("flags", [[], ["--yolo"], ["--allow", "write", "--allow", "bash", "--allow", "inspect"]])
def test_a_run_that_plans_changes_nothing_and_ends_with_the_plan(anywhere, flags):
    anywhere.write("a", "text")
    tries = [write("b", "x"), bash("touch b"), bash("rm a"), bash(f"touch {anywhere.outside}/b")]
    replies = [
        reply(bash("cat a > $TMPDIR/noted; cat $TMPDIR/noted 2>/dev/null >/dev/stdout"), *tries, task("x")),
        call("plan", text="1. Go"),
    ]
    done = anywhere.run([*replies, *of("x", reply(*tries))], "--plan", *flags)
    assert (done.returncode, events(done, "assistant_message")[-1]["text"]) == (0, "1. Go")
    assert events(done, "tool_result")[0]["output"] == "text"
    assert not events(done, "permission_requested")
    assert [path.name for path in (*anywhere.project.glob("[ab]"), *anywhere.outside.glob("b"))] == ["a"]


def test_planning_lasts_until_it_is_ended_and_needs_inspect(place):
    done = place.run([reply(bash("true"))], "--plan", "--yolo", "--deny", "inspect")
    assert events(done, "tool_result")[0]["status"] == "refused"
    for flags, is_written in ([], False), (["--no-plan"], True):
        place.run([reply(write("b", "x"))], "--resume", "", "--auto-accept", *flags)
        assert (place.project / "b").exists() == is_written


def test_a_subagent_has_the_instructions_and_its_tokens_count_but_its_steps_stay_its_own(place, endpoint):  # noqa: F811
    place.write("AGENTS.md", "Use tabs.")
    place.write("a", "seen by one")
    endpoint.replies = [says(task("x")), says(read("a")), says(text="w" * 30_000), says(("plan", {"text": "Go"}))]
    place.moh("run", "--plan", "go")
    assert endpoint.sizes[0] < 14_000
    assert "Use tabs." in endpoint.system(1)
    assert "seen by one" in endpoint.told(2)
    assert "seen by one" not in endpoint.told(3)
    assert "cut after 20,000" in endpoint.told(3)
    assert endpoint.bodies[0]["tools"] == endpoint.bodies[3]["tools"]
    assert "4,000" in place.moh("usage").stdout
