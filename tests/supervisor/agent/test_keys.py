import os
import pty
import subprocess
from contextlib import suppress

import pytest

from moh.supervisor.conversations.events import AssistantMessage
from moh.supervisor.gate.client import No, Once
from moh.supervisor.providers.model import ModelReply
from tests.supervisor.agent.tools.using import bash, edit, grep, in_turn, job, read, write
from tests.supervisor.driving import conversation

KEY = "sk-Q7wZr2Lp9XvB4nTk8HdY6mCe3JfU"
ENV = f"KEY={KEY}\nPORT=1\n"
SPLIT = "head -c 20 .env; sleep 0.1; tail -c +21 .env"


def shows_key(text):
    return any(KEY[at : at + 8] in text for at in range(len(KEY) - 7))


@pytest.fixture
def keyed(here, monkeypatch):
    here.configure(permissions={"allow": ["read:.env"]})
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    here.env["OPENAI_API_KEY"] = KEY
    here.write(".env", ENV)
    return here


async def test_a_dummy_key_changes_nothing_that_the_model_writes_or_sees(here, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "placeholder")
    html = '<input placeholder="Mail">'
    async with conversation(here, "--auto-accept") as talk:
        await talk.do(write("a.html", html))
    async with conversation(here, resume="") as talk:
        assert (await talk.do(read("a.html"))).output == f"1\t{html}"
    assert "redacted" not in repr(talk.messages)


async def test_the_marker_never_takes_the_place_of_a_key(keyed):
    marked = "KEY=[redacted]\nPORT=2\n"
    for flags in ([], ["--auto-accept"]):
        async with conversation(keyed, *flags) as talk:
            assert (await talk.do(read(".env"))).output == "1\tKEY=[redacted]\n2\tPORT=1"
            for call in (write(".env", marked), edit(".env", "KEY=[redacted]\nPORT=1\n", marked)):
                result = await talk.do(call)
                assert (result.status, "Use edit on the text before or after it" in result.output) == ("error", True)
    async with conversation(keyed) as talk:
        await talk.do(edit(".env", "PORT=1", "PORT=2"), Once())
        assert " KEY=[redacted]\n-PORT=1\n" in talk.questions[0].diff
        await talk.do(write("notes", marked), Once())
    assert (keyed.project / ".env").read_text() == f"KEY={KEY}\nPORT=2\n"
    assert (keyed.project / "notes").read_text() == marked


async def test_no_command_puts_the_marker_in_the_place_of_a_key(keyed):
    async with conversation(keyed, "--auto-accept") as talk:
        await talk.do(bash("cat .env"))
        assert (await talk.do(bash("cat >.env <<X\nKEY=[redacted]\nPORT=2\nX"))).status == "error"
        assert (await talk.do(bash("echo '[redacted]' >notes; sed -i s/PORT=1/PORT=2/ .env"))).status == "ok"
    assert (keyed.project / ".env").read_text() == f"KEY={KEY}\nPORT=2\n"


async def test_a_redacted_setting_is_written_to_no_file_that_could_be_moved_into_place(keyed):
    keyed.write("old", "PORT=1\n")
    keyed.write("manual", "It shows KEY=[redacted].\n")
    calls = [write("n", "KEY=[redacted]\n"), write("n", 'KEY = "[redacted]"'), edit("old", "PORT=1", "KEY=[redacted]")]
    async with conversation(keyed, "--auto-accept") as talk:
        await talk.do(read(".env"))
        for call in calls:
            result = await talk.do(call)
            assert (result.status, "Use edit on the text before or after it" in result.output) == ("error", True)
        assert (await talk.do(edit("manual", "shows KEY=[redacted]", "prints KEY=[redacted]"))).status == "ok"
    async with conversation(keyed, "--auto-accept", resume="") as talk:
        assert (await talk.do(calls[0])).status == "error"
    assert not (keyed.project / "n").exists()


async def test_a_command_may_search_for_the_marker(keyed):
    async with conversation(keyed, "--auto-accept") as talk:
        await talk.do(read(".env"))
        assert (await talk.do(bash('cd . && grep -rnF "KEY=[redacted]" . 2>/dev/null | head'))).status == "ok"
        assert (await talk.do(bash("grep -q KEY .env && echo 'KEY=[redacted]' >.env"))).status == "error"
    assert (keyed.project / ".env").read_text() == ENV


async def test_a_call_with_a_key_runs_as_it_is_and_is_not_shown_so(keyed):
    keyed.write("AGENTS.md", f"Use {KEY}.")
    async with conversation(keyed) as talk:
        await talk.do(bash(f"printf {KEY} | tee a"), Once())
        assert (shows_key(repr(talk.questions)), talk.questions[0].editable) == (False, None)
        await talk.do(write(KEY, KEY), No())
        assert not shows_key(repr((talk.questions, talk.events, talk.messages, talk.system)))
    assert (keyed.project / "a").read_text() == KEY


async def test_what_streams_to_the_screen_holds_no_key(keyed):
    shown = []

    async def reply(request, record, show_text):
        for char in (text := f"It is {KEY}, yes"):
            show_text(char)
        return ModelReply(AssistantMessage(text), "complete")

    async with conversation(keyed, "--auto-accept") as talk:
        talk.show_text, talk.show_output = shown.append, lambda _, text: shown.append(text)
        await talk.do(bash(f"{SPLIT}; sleep 0.1"))
        assert "".join(shown) == "KEY=[redacted]\nPORT=1\n"
        keyed.write("window", KEY + "." * (8192 - 20))
        await talk.do(bash("cat window; sleep 0.1"))
        assert not shows_key("".join(shown))
        shown.clear()
        talk.reply = reply
        await talk.engine.turn("go", 1)
    assert "".join(shown) == "It is [redacted], yes"


async def test_a_key_that_grep_coloured_is_hidden(keyed):
    shown = []
    async with conversation(keyed, "--auto-accept") as talk:
        talk.show_output = lambda _, text: shown.append(text)
        assert "[redacted]" in (await talk.do(bash("grep --color=always sk- .env; sleep 0.1"))).output
        assert (await talk.do(write("n", "KEY=[redacted]"))).status == "error"
    assert not shows_key(repr((shown, talk.events)))


def test_a_key_is_not_shown_in_part_where_text_is_cut(keyed):
    keyed.write("clipped", "." * 14_980 + KEY + "." * 50_000 + KEY + "." * 14_980)
    keyed.write("wide", "." * 1980 + KEY + "\n" + "." * 280 + KEY + "\n")
    slowly = "head -c 20 .env; until [ -e go ]; do sleep 0.01; done; tail -c +21 .env"
    calls = [bash("cat clipped"), read("wide"), grep("^", path="wide"), grep("sk-", path="wide")]
    calls += [bash(slowly, background=True), bash("touch go"), job("read", 1, wait=30)]
    told = in_turn(keyed, calls, "--auto-accept")
    assert [shows_key(output) for output in told] == [False] * len(calls)
    assert ["[redacted]" in output for output in told] == [True] * 5 + [False, True]


def test_exec_hides_a_key_on_a_terminal_and_leaves_data_whole(keyed):
    assert keyed.exec(SPLIT).stdout == ENV
    ours, theirs = pty.openpty()
    argv, shown = keyed.argv("exec", "--allow", "bash", "--", f"{SPLIT}; printf yes"), b""
    with subprocess.Popen(argv, cwd=keyed.project, env=keyed.env, stdin=subprocess.DEVNULL, stdout=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while data := terminal.read(4096):
                shown += data
    assert shown == b"KEY=[redacted]\r\nPORT=1\r\nyes\r\n"  # moh ends the line before its own last words.


async def test_reasoning_that_streams_to_the_screen_holds_no_key(keyed):
    shown = []

    async def reply(request, record, show_text):
        for char in f"It is {KEY}, yes":
            request.on_reasoning(char)
        return ModelReply(AssistantMessage("done"), "complete")

    async with conversation(keyed) as talk:
        talk.reply, talk.show_reasoning = reply, shown.append
        assert await talk.engine.turn("go", 1)
    assert "".join(shown) == "It is [redacted], yes"
