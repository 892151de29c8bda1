"""`moh acp`, through the real program."""

import base64
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from moh.supervisor.clients.acp.editor_servers import with_servers
from moh.supervisor.clients.acp.markdown import JOINER, Prose
from moh.supervisor.clients.acp.messages import EditorServer, NamedValue
from moh.supervisor.clients.acp.rpc import MAX_LINE
from moh.supervisor.clients.acp.session import MOST_STEPS
from moh.supervisor.settings.values import McpServer, Settings
from tests.endpoint import endpoint  # noqa: F401
from tests.netns import net  # noqa: F401
from tests.supervisor.clients.acp.editor import Editor, check
from tests.supervisor.mcp.test_mcp_servers import STATELESS
from tests.support import MOH, call, eventually

ENDED, CANCELLED = {"stopReason": "end_turn"}, {"stopReason": "cancelled"}
QUESTION = "session/request_permission"


@pytest.fixture
def editors():
    opened = []

    def open_editor(place, *flags, replies=None):
        if replies is not None:
            place.record(*replies)
        opened.append(editor := Editor(place, *flags))
        editor.opened = editor.new()
        return editor

    yield open_editor
    assert [editor.close() for editor in opened] == [getattr(editor, "exit_code", 0) for editor in opened]


def names(question):
    return {option["optionId"]: option["name"] for option in question["options"]}


def test_a_conversation_with_yes_and_no_is_replayed_by_another_process(anywhere, editors):
    file = anywhere.write("a.txt", "one\ntwo")
    replies = [
        {"reasoning": "hm", "text": "Looking.", **call("todo", items=[{"text": "mend", "status": "in_progress"}])},
        call("read", path="a.txt"),
        call("edit", path="a.txt", oldText="two", newText="three"),
        call("bash", command="touch refused"),
        call("bash", command="touch made; echo '```'"),
    ]
    editor = editors(anywhere, replies=replies)
    assert editor.prompt("mend it", "once", "no", "once") == ENDED
    assert file.read_text() == "one\nthree"
    assert [(anywhere.project / name).exists() for name in ("refused", "made")] == [False, True]
    assert (editor.text(), editor.text("agent_thought_chunk")) == ("Looking.\ndone\n", "hm\n")
    assert editor.updates("plan")[0]["entries"] == [{"content": "mend", "status": "in_progress", "priority": "medium"}]
    outline = [("read", "completed"), ("edit", "completed"), ("execute", "failed"), ("execute", "completed")]
    read, edit, _, command = calls = editor.calls()
    assert [(each["kind"], each["status"]) for each in calls] == outline
    assert read["locations"] == [{"path": str(file)}]
    diff = {"type": "diff", "path": str(file), "oldText": "one\ntwo", "newText": "one\nthree"}
    assert editor.questions[0]["toolCall"]["content"][0] == edit["content"][0] == diff
    assert editor.questions[0]["toolCall"]["toolCallId"] == edit["toolCallId"]
    assert command["content"][0]["content"]["text"].startswith("````\n```\n")
    assert editor.close() == 0

    later, cwd = editors(anywhere, replies=[]), str(anywhere.project)
    (listed,) = later.call("session/list", cwd=cwd)["sessions"]
    assert (listed["sessionId"], listed["title"]) == (editor.session, "mend it")
    assert later.call("session/load", sessionId="mend", cwd=cwd, mcpServers=[])["code"] == -32002
    later.session = editor.session
    assert "modes" in later.call("session/load", sessionId=later.session, cwd=cwd, mcpServers=[])
    assert (later.text("user_message_chunk"), later.text()) == ("mend it", editor.text())
    assert [(each["kind"], each["status"]) for each in later.calls()] == outline
    assert "modes" in later.call("session/resume", sessionId=later.session, cwd=cwd)
    assert len(later.calls()) == len(outline)
    assert later.prompt("go on") == ENDED


def test_options_name_the_exact_rule_and_add_it(place, editors):
    commands = ["mkdir a", "mkdir a", "touch b"]
    editor = editors(place, replies=[call("bash", command=each) for each in commands])
    assert editor.prompt("go", "always", "save") == ENDED
    first, second = map(names, editor.questions)
    assert list(first) == ["once", "always", "save", "inspect", "no"]
    assert first["always"].startswith("Allow for this conversation: bash:mkdir")
    rules = place.moh("rules").stdout
    assert second["save"].removeprefix("Save for this project: ") in rules and "mkdir" not in rules


def test_a_question_in_the_middle_of_a_command_has_its_own_entry(place, editors):
    editor = editors(place, replies=[call("bash", command='python3 -c \'open("x", "w")\'')])
    assert editor.prompt("go", "inspect", "no") == ENDED
    command, asked = editor.calls()
    assert editor.questions[1]["toolCall"]["toolCallId"] == asked["toolCallId"]
    assert asked["title"].startswith("paused command wants to") and asked["status"] == command["status"] == "failed"
    assert not (place.project / "x").exists()
    first, second = map(names, editor.questions)
    assert first["inspect"].startswith("Add inspect for this conversation")
    assert second["once"] == "Approve the whole command"
    assert second["always"] == "Approve the whole command, and allow for this conversation: write:x"


def test_a_question_is_withdrawn_when_its_command_ends(place, editors):
    script = "import os, threading, time; threading.Thread(target=open, args=('x', 'w')).start()\n"
    place.write("s.py", script + "while not os.path.exists('stop'): time.sleep(0.01)\nos._exit(0)")
    editor = editors(place, "--allow", "inspect", replies=[call("bash", command="python3 s.py")])
    turn, question = editor.begin("go"), editor.until(QUESTION)
    place.write("stop", "")
    assert editor.until("$/cancel_request")["params"] == {"requestId": question["id"]}
    editor.until("withdrawn")
    editor.choose(question, "once")
    assert editor.finish(turn) == ENDED and not (place.project / "x").exists()


def test_only_an_offered_option_is_a_yes(place, editors):
    answers = [
        {"result": {"outcome": {"outcome": "selected", "optionId": "inspect"}}},
        {"result": {"outcome": {"outcome": "cancelled", "optionId": "once"}}},
        {"result": None},
        {"error": {"code": -32601, "message": "no"}},
    ]
    editor = editors(place, replies=[call("write", path="x", content="x")] * len(answers))
    turn = editor.begin("go")
    for answer in answers:
        editor.send(id=editor.until(QUESTION)["id"], **answer)
    assert editor.finish(turn) == ENDED and not (place.project / "x").exists()


def test_cancelling_at_a_question_in_a_command_and_at_once(place, editors):
    editor = editors(place, replies=[call("bash", command="touch x"), call("bash", command="echo $((6*7))x; sleep 99")])
    turn, question = editor.begin("go"), editor.until(QUESTION)
    editor.cancel()
    assert editor.finish(turn) == CANCELLED
    editor.choose(question, "once")
    turn = editor.begin("again")
    editor.choose(editor.until(QUESTION), "once")
    editor.until("42x")
    waiting = editor.begin("and then")
    editor.cancel()
    assert editor.finish(turn) == editor.finish(waiting) == CANCELLED
    assert [each["status"] for each in editor.calls()] == ["failed", "failed"]
    assert editor.prompt("last") == ENDED and not (place.project / "x").exists()


def test_sessions_have_their_own_project_settings_and_mode(place, editors):
    (place.outside / "moh.json").write_text('{"permissions": {"deny": ["write:x"]}}')
    editor = editors(place, replies=[call("write", path="x", content="new")])
    first = editor.session
    assert [mode["id"] for mode in editor.opened["modes"]["availableModes"]][:3] == ["normal", "auto-accept", "yolo"]
    assert editor.call("session/set_mode", sessionId=first, modeId="auto-accept") == {}
    assert editor.updates("current_mode_update")[0]["currentModeId"] == "auto-accept"
    assert editor.call("session/set_mode", sessionId=first, modeId="root")["code"] == -32602
    assert editor.new(place.outside)["modes"]["currentModeId"] == "normal"
    assert editor.prompt("go") == ENDED and not (place.outside / "x").exists()
    assert editor.call("session/close", sessionId=editor.session) == {}
    assert editor.prompt("go")["code"] == -32002
    editor.session = first
    assert editor.prompt("go") == ENDED and (place.project / "x").read_text() == "new"
    assert editor.calls()[1]["content"][0]["newText"] == "new"


def test_plan_mode_only_looks_until_its_plan_is_accepted_and_never_ends_in_yolo(place, editors):
    write, plan = call("write", path="x", content="new"), call("plan", text="# Write x")
    editor = editors(place, replies=[write, plan, plan, write])
    for mode in ("yolo", "plan"):
        assert editor.call("session/set_mode", sessionId=editor.session, modeId=mode) == {}
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "plan"
    turn, question = editor.begin("go"), editor.until(QUESTION)
    assert "during a turn" in editor.call("session/set_mode", sessionId=editor.session, modeId="yolo")["message"]
    assert question["params"]["toolCall"]["content"][0]["content"]["text"] == "# Write x"
    assert not (place.project / "x").exists()
    editor.choose(question, "no")
    assert editor.finish(turn, "once", "once") == ENDED and (place.project / "x").exists()
    assert [each["status"] for each in editor.calls()] == ["failed", "failed", "completed", "completed"]
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "normal"


def test_a_subagent_shows_as_its_steps_also_in_a_replay(place, editors):
    its = [{"match": "<job>", **each} for each in (call("write", path="x", content="new"), {"text": "REPORT"})]
    editor = editors(place, replies=[call("task", description="make x", prompt="<job>"), *its])
    assert editor.prompt("go", "once") == ENDED
    assert "make x" in editor.questions[0]["toolCall"]["title"]
    editor.received.clear()
    editor.call("session/load", sessionId=editor.session, cwd=str(place.project), mcpServers=[])
    task, step = editor.calls()
    assert (task["title"], step["title"]) == ("subagent 1 `make x`", "subagent 1: write `x`")
    assert "REPORT" in task["content"][0]["content"]["text"] and step["content"][0]["newText"] == "new"
    assert (editor.text("user_message_chunk"), editor.text()) == ("go", "done\n")


def test_a_forbidden_level_is_no_mode(place, editors):
    editor = editors(place, "--yolo", replies=[])
    assert [mode["id"] for mode in editor.new(place.home)["modes"]["availableModes"]] == ["yolo", "plan"]
    assert editor.call("session/set_mode", sessionId=editor.session, modeId="normal")["code"] == -32602


def test_passing_yolo_by_during_a_turn_never_enters_it(place, editors):
    editor = editors(place, replies=[call("bash", command="touch x")])
    editor.begin("go")
    editor.until(QUESTION)
    editor.start("session/set_mode", sessionId=editor.session, modeId="yolo")
    editor.call("session/set_mode", sessionId=editor.session, modeId="auto-accept")
    assert [each["currentModeId"] for each in editor.updates("current_mode_update")] == ["auto-accept"]


def test_prompt_parts_skills_and_usage(place, editors, endpoint):  # noqa: F811
    endpoint.serve(place, contextWindow=100_000)
    place.write(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nSweep well.")
    linked, denied = place.write("a b.txt", "LINKED"), place.write("denied.txt", "DENIED")
    place.write("other.txt", "OTHER")
    editor = editors(place, "--deny", "read:denied.txt")
    links = [{"type": "resource_link", "name": "a", "uri": each.as_uri()} for each in (linked, denied)]
    embedded = {"type": "resource", "resource": {"uri": "file:///draft", "text": "```\n~~~\nUNSAVED @other.txt\n"}}
    assert editor.finish(editor.begin("/tidy", *links, embedded)) == ENDED
    told = [word in endpoint.told() for word in ("Sweep well", "LINKED", "UNSAVED", "DENIED", "OTHER")]
    assert told == [True, True, True, False, False]
    assert [each["name"] for each in editor.updates("available_commands_update")[0]["availableCommands"]] == ["tidy"]
    (usage,) = editor.updates("usage_update")
    assert usage["size"] == 100_000 and 1000 <= usage["used"] < 2000


def pasted(data, **fields):
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": "image/png", **fields}


@pytest.mark.parametrize("flags", [(), ("--yolo",)], ids=["fenced", "yolo"])
def test_a_pasted_image_is_fitted_in_the_jail_and_attached(anywhere, editors, flags):
    Image.new("RGB", (4000, 100), "red").save(png := io.BytesIO(), "PNG")
    editor = editors(anywhere, *flags, replies=[])
    assert editor.hello["agentCapabilities"]["promptCapabilities"]["image"]
    broken = pasted(png.getvalue()[:40])
    assert editor.finish(editor.begin("What is it?", pasted(png.getvalue(), uri="file:///gone.png"), broken)) == ENDED
    assert [each["status"] for each in editor.calls()] == ["completed", "failed"]
    (log,) = anywhere.moh_home.rglob(f"*{editor.session}.jsonl")
    fitted, refused = (
        event for event in map(json.loads, log.read_text().splitlines()) if event["type"] == "tool_result"
    )
    assert Image.open(io.BytesIO(base64.b64decode(fitted["image"]["base64"]))).size == (2000, 50)
    assert "the image is broken" in refused["output"]
    assert anywhere.host("ls") == ""
    for data in ("", "no base64!"):
        assert editor.finish(editor.begin(pasted(b"") | {"data": data}))["code"] == -32602


@pytest.mark.parametrize("text", ["x" * MAX_LINE, "half an emoji \ud83d"], ids=["long", "surrogate"])
def test_a_request_that_cannot_be_read_gets_its_own_answer(place, editors, text):
    editor = editors(place, replies=[])
    number = editor.begin(text)
    assert editor.until('"error"')["id"] == number


def test_a_load_that_fails_on_the_settings_leaves_the_session_open(place, editors):
    editor = editors(place, replies=[{"text": "first"}])
    assert editor.prompt("go") == ENDED
    place.configure(levle="yolo")
    loaded = editor.call("session/load", sessionId=editor.session, cwd=str(place.project), mcpServers=[])
    assert "levle" in loaded["message"]
    assert editor.prompt("go on") == ENDED


def test_a_plan_that_is_loaded_does_not_end_in_yolo(place, editors):
    editor = editors(place, "--yolo", replies=[{"text": "first"}])
    editor.call("session/set_mode", sessionId=editor.session, modeId="plan")
    assert editor.prompt("go") == ENDED
    place.record(call("plan", text="Write x"), call("write", path="x", content="new"))
    assert (
        editor.call("session/resume", sessionId=editor.session, cwd=str(place.project))["modes"]["currentModeId"]
        == "plan"
    )
    assert editor.prompt("go on", "once", "no") == ENDED
    assert not (place.project / "x").exists()


def test_bad_messages_get_their_errors_and_the_session_goes_on(place, editors):
    editor = editors(place, replies=[])
    editor.until("available_commands_update")
    lines = [
        (b"{", -32700),
        (b'{"jsonrpc": "2.0", "method": "\xff"}', -32700),
        (b"[]", -32600),
        (b'{"jsonrpc": "2.0"}', -32600),
        (b" " * 2 * MAX_LINE + b"{}", -32600),
    ]
    for line, code in lines:
        editor.write(line)
        answer = editor.read()
        assert (answer["id"], answer["error"]["code"]) == (None, code)
    editor.send(method="unknown/notification")
    editor.send(id=999, result={})
    assert editor.call("unknown/method")["code"] == -32601
    assert editor.call("session/new")["code"] == -32602
    for cwd in ("relative", "/no/such", "/\0"):
        assert editor.call("session/new", cwd=cwd, mcpServers=[])["code"] == -32602
    assert editor.prompt(" ")["code"] == -32602
    assert editor.prompt("go") == ENDED
    assert "no more replies" in editor.prompt("go")["message"]


def test_a_missing_key_and_bad_settings_are_told(place, editors):
    editor = editors(place, "--provider", "anthropic/model")
    assert "ANTHROPIC_API_KEY" in editor.opened["message"]
    place.configure(levle="yolo")
    assert "config.json" in editor.new()["message"]


def test_a_turn_stops_at_its_limit_of_steps(place, editors):
    editor = editors(place, replies=[call("todo", items=[])] * MOST_STEPS)
    assert editor.prompt("go") == {"stopReason": "max_turn_requests"}
    assert editor.prompt("go on") == ENDED


def test_a_tool_of_the_editors_server_asks_and_runs(net, place, editors):  # noqa: F811
    editor = editors(place, replies=[call("docs__revision")])
    script = place.write("server.py", STATELESS)
    editor.new(servers=[{"name": "docs", "command": sys.executable, "args": [str(script)], "env": []}])
    assert editor.prompt("go", "once") == ENDED
    assert names(editor.questions[0])["always"].endswith(": mcp:docs/revision")
    assert "2026-07-28" in editor.calls()[0]["content"][0]["content"]["text"]


def test_the_person_is_told_of_servers_that_are_left_out(place, editors):
    editor = editors(place, replies=[])
    editor.new(servers=[{"name": "docs", "type": "sse", "url": "http://localhost/", "headers": []}])
    assert editor.session and "docs" not in editor.text()
    assert "docs" in editor.until("is left out")["params"]["update"]["content"]["text"]


def test_the_editors_servers_join_the_settings_but_take_no_name_and_no_variable():
    own, pair = McpServer("own", ("a",)), (NamedValue("K", "v"),)
    given = [
        EditorServer("my files", command="b", args=("c",), env=pair),
        EditorServer("web", "http", url="http://localhost/", headers=pair),
        EditorServer("own", command="other"),
        EditorServer("greedy", command="b", env=(NamedValue("K", "${HOME}"),)),
    ]
    settings = with_servers(Settings("/p", "/p", None, mcp_servers=(own,)), given)
    assert settings.mcp_servers == (
        own,
        McpServer("my-files", ("b", "c"), (("K", "v"),)),
        McpServer("web", url="http://localhost/", headers=(("K", "v"),)),
    )
    assert [notice.split()[4] for notice in settings.notices] == ["own", "greedy"]


def test_no_worker_is_left_by_a_closed_session_or_one_that_did_not_open(place, editors):
    holder, editor = editors(place, replies=[]), editors(place)
    assert holder.prompt("go") == ENDED
    assert "another moh" in editor.call("session/resume", sessionId=holder.session, cwd=str(place.project))["message"]
    assert editor.call("session/close", sessionId=editor.session) == {}
    eventually(lambda: not subprocess.run(["pgrep", "-P", str(editor.process.pid)], capture_output=True).stdout)


def sleepers(marker):
    return subprocess.run(["pgrep", "-fx", f"sleep {marker}"], capture_output=True).stdout.split()


@pytest.mark.parametrize("how", ["stdin", "stdout", "signal"])
def test_an_end_in_the_middle_of_a_command_leaves_no_process(place, editors, how):
    marker = f"99.{os.getpid()}"
    command = f"sleep {marker} & while sleep 0.05; do echo $((6*7))x; done"
    editor = editors(place, "--allow", "bash", replies=[call("bash", command=command)])
    editor.begin("go")
    editor.until("42x")
    eventually(lambda: sleepers(marker))
    if how == "stdout":
        editor.process.stdout.close()
        editor.process.wait()
    elif how == "signal":
        editor.exit_code = 130
        editor.process.send_signal(signal.SIGTERM)
        editor.process.wait()
    editor.close()
    assert not sleepers(marker)
    (log,) = place.moh_home.rglob(f"*{editor.session}.jsonl")
    assert json.loads(log.read_text().splitlines()[-1])["type"] == "cancelled"


@pytest.mark.parametrize("size", [1, 2, 1000])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a![x](u) <IMG src=u>\x1b", "a!|[x](u) <I|MG src=u>\\x1b\n"),
        ("```rust\nvec![1]\n```\n![x](u)\n", "```rust\nvec![1]\n```\n!|[x](u)\n"),
        ("````\n```\nvec![1]", "````\n```\nvec![1]\n````\n"),
        (" ```\n```\n![x](u)\n", " ```\n```\n!|[x](u)\n"),
        ("<p>\n```\n\n![x](u)\n", "<p>\n```\n\n!|[x](u)\n"),
    ],
)
def test_a_reply_has_no_image_however_it_is_cut(text, shown, size):
    prose = Prose()
    parts = [prose.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join([*parts, prose.end()]) == shown.replace("|", JOINER)


@pytest.mark.skipif("MOH_ACPX" not in os.environ, reason="set MOH_ACPX to acpx's path, with Node 22.13 on PATH")
@pytest.mark.parametrize(("policy", "approves"), [("--approve-all", True), ("--deny-all", False)])
def test_acpx_drives_a_conversation(net, place, policy, approves):  # noqa: F811
    place.record(call("write", path="a.txt", content="new"), call("bash", command="touch b.txt"))
    argv = [os.environ["MOH_ACPX"], "--agent", f"{MOH} acp", policy, "--format", "json", "exec", "go"]
    env = place.env | {"PATH": os.environ["PATH"]}
    done = subprocess.run(argv, cwd=place.project, env=env, capture_output=True, text=True, timeout=60)
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    assert any(each.get("result") == ENDED for each in messages), done.stdout + done.stderr
    from_moh = [each for each in messages if each.get("method") in ("session/update", QUESTION)]
    for message in from_moh:
        check(message, {})
    assert sum(each["method"] == QUESTION for each in from_moh) == 2
    assert [Path(place.project, name).exists() for name in ("a.txt", "b.txt")] == [approves, approves]
