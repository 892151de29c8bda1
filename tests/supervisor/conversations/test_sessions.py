import json
import shutil
from pathlib import Path

import pytest

from moh.supervisor.conversations import layout, store
from moh.supervisor.conversations.describe import Describer
from moh.supervisor.conversations.events import (
    AssistantMessage,
    PermissionDenied,
    PermissionGranted,
    ToolCall,
    ToolResult,
    UserMessage,
)
from moh.supervisor.errors import UsageError
from tests.supervisor.conversations.samples import EXAMPLE, save


@pytest.fixture
def state(tmp_path):
    return str(tmp_path / "odd [name]")


def test_only_conversations_with_a_message_are_listed_newest_first(state):
    old = save(state, UserMessage("\n first\n\nline"), UserMessage("second"), written=1000)
    new = save(state, UserMessage("newer"), written=2000)
    other = save(state, UserMessage("elsewhere"), project="/other")
    save(state)
    command = save(state, ToolCall("p", "bash", "make", by="person"))
    assert [(s.id, s.title) for s in store.conversations(state, "/project")] == [
        (new.id, "newer"),
        (old.id, "first line"),
    ]
    assert [s.id for s in store.conversations(state, None)] == [other.id, new.id, old.id]
    assert store.find(state, "/project", "").id == new.id
    assert store.find(state, "/project", command.id).title == "!make"


def test_a_query_is_an_id_or_text(state):
    login = save(state, UserMessage("Fix the\nLogin page"), AssistantMessage("It was the cookie."))
    tests = save(state, UserMessage("Fix the tests"), UserMessage("not the login page"))
    for query in login.id, login.id[:6], "the login PAGE", "cookie":
        assert store.find(state, "/project", query).id == login.id
    with pytest.raises(UsageError, match="2 conversations match") as ambiguous:
        store.find(state, "/project", "fix")
    assert login.id in str(ambiguous.value) and tests.id in str(ambiguous.value)


@pytest.mark.parametrize("query", ["", "nothing", "****", "../*/*", "commands/"])
def test_another_projects_conversation_is_never_found(state, query):
    save(state, UserMessage("nothing"), project="/other")
    with pytest.raises(UsageError, match="moh sessions"):
        store.find(state, "/project", query)


def test_a_damaged_latest_conversation_is_not_passed_over(state):
    save(state, UserMessage("older"), written=1000)
    latest = save(state, UserMessage("latest"))
    Path(latest.path).write_text("damage\n")
    assert store.find(state, "/project", "").id == latest.id


def test_a_refusal_without_a_question_names_the_action_and_all_stays_text():
    events = [
        ToolCall("a", "bash", "git push"),
        PermissionDenied("a", "bash:git push", "bash:git push", "flag", "a rule denies it"),
        ToolResult("a", "bash", "refused", ""),
        ToolCall("a", "bash", "sleep 9\n✓ \x1b[2J"),
        ToolResult("a", "bash", "timeout", ""),
        ToolCall("a", "read", "x"),
        ToolResult("a", "read", "error", "no such file\nmore"),
    ]
    assert list(filter(None, map(Describer().describe, events))) == [
        "✕ denied bash · git push · a rule denies it",
        "✕ bash sleep 9\\n✓ \\x1b[2J · timed out",
        "✕ read x · no such file",
    ]


def test_an_edited_command_is_described_as_it_ran():
    events = [
        ToolCall("a", "bash", "rm -r src"),
        PermissionDenied("a", "bash:rm -r src", None, "person", "the person edited it"),
        PermissionGranted("a", "bash:rm -r build", None, "person", "the person said yes"),
        PermissionGranted("a", "net:example.com:443", None, "default", "a public address"),
        ToolResult("a", "bash", "ok", ""),
    ]
    assert list(map(Describer().describe, events))[-1] == "✓ bash rm -r build"


def test_moh_sessions_lists_and_shows(place):
    assert "No saved conversations" in place.moh("sessions").stdout
    state = place.moh_home / "state"
    save(state, UserMessage("clear \x1b[2J"), project=place.project)
    shutil.copy(EXAMPLE, Path(layout.project_logs(str(state), str(place.project)), "5f0c1e9a7b42.jsonl"))

    listing = place.moh("sessions").stdout
    assert "clear \\x1b[2J" in listing and "5f0c1e9a7b42" in listing
    everywhere = json.loads(place.moh("sessions", "--all", "--json", cwd=place.outside).stdout)
    assert {summary["title"] for summary in everywhere} == {"clear \x1b[2J", "Update the changelog and push"}

    shown = place.moh("sessions", "changelog").stdout
    assert "> Update the changelog and push\n\n  First the changelog.\n" in shown
    assert "✓ edit CHANGELOG.md\n◌ permission bash · git push\n✕ denied · no one to ask in a headless run\n" in shown
    assert "✕ blocked a connection to localhost:5432 · --allow net:localhost:5432\n✕ bash make check · exit 2" in shown
    assert "--allow 'bash:git push'" in shown
    assert place.moh("sessions", "5f0c", "--json").stdout.count("\n") == EXAMPLE.read_text().count("\n")
    assert place.moh("sessions", "absent").returncode == 2


def test_exec_and_wrap_are_listed_and_shown_but_never_resumed_by_default(place):
    old = save(place.moh_home / "state", UserMessage("long ago"), project=place.project, written=1000)
    assert place.exec("echo made > a").returncode == place.moh("wrap", "--", "printf", "wrapped").returncode == 0
    listed = json.loads(place.moh("sessions", "--json").stdout)
    assert [(each["kind"], each["title"]) for each in listed] == [
        ("command", "!printf wrapped"),
        ("command", "!echo made > a"),
        ("conversation", "long ago"),
    ]
    assert json.loads(place.moh("sessions", "--json", "--days", "1").stdout) == listed[:2]
    assert "!echo made > a" in place.moh("sessions").stdout
    assert place.moh("sessions", "echo MADE").stdout.startswith(listed[1]["id"])
    assert json.loads(place.moh("sessions", "printf", "--json").stdout.splitlines()[0])["id"] == listed[0]["id"]
    assert "+made" in place.moh("diff", "echo made").stdout
    state, project = str(place.moh_home / "state"), str(place.project)
    assert store.find(state, project, "").id == old.id
    with pytest.raises(UsageError):
        store.find(state, project, "echo made")
