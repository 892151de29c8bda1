"""Talking to moh, in the real program on a real terminal."""

import re
import signal
import sys
import termios

import pytest

from tests.supervisor.audit.logs import runs
from tests.supervisor.clients.interface.terminal import (
    ALTERNATE_SCREEN,
    BACKSPACE,
    DOWN,
    ENTER,
    ESC,
    F1,
    RIGHT,
    TAB,
    UP,
    ctrl,
    paste,
)
from tests.support import call

COLOUR = re.compile(rb"\x1b\[(?:\d+;)*(?:[349]\d|10\d)(?:;\d+)*m")


def test_writing_history_and_replies(place, start):
    place.record({"text": "# Plan\n\nUse **bold** and `Vec<T>`.\n\n```python\nreturn 1\n```\n"}, {"text": "second"})
    terminal = start()
    assert "recorded/replies · 0 tokens" in terminal.status
    terminal.send("onx" + BACKSPACE + "e" + ESC + ENTER + "two\\" + ENTER + paste("three\r\nfour\u202e") + ctrl("j"))
    terminal.see("> one\n  two\n  three\n  four\\u202e")
    terminal.say("five")
    terminal.finished()
    terminal.see("Plan\n\nUse bold and Vec<T>.\n\nreturn 1")
    assert terminal.cell("bold").bold
    assert terminal.cell("return").fg == "magenta"
    assert COLOUR.search(terminal.raw)
    assert terminal.events("user_message")[0]["text"] == "one\ntwo\nthree\nfour\u202e\nfive"

    terminal.send("/etc/hosts is a path " + paste("x" * 4001))
    terminal.see("> /etc/hosts is a path [paste 1: 4,001 characters]")
    terminal.send(ENTER)
    terminal.finished(2)
    assert terminal.events("user_message")[1]["text"] == "/etc/hosts is a path " + "x" * 4001
    terminal.say("/nonsense")
    terminal.see("/nonsense is not a command")
    terminal.send(ctrl("c") + "/ru")
    terminal.see("list the rules in force")
    terminal.say(TAB)
    terminal.see("no rules are in force")
    terminal.send(ctrl("d"))
    assert terminal.ended() == 0

    terminal = start(env={"NO_COLOR": "1"})
    terminal.send("on" + UP)
    terminal.see("> one\n  two")
    terminal.send(ctrl("c"))
    terminal.say("again")
    terminal.see("return 1")
    assert not COLOUR.search(terminal.raw)
    (history,) = place.moh_home.rglob("history")
    assert history.stat().st_mode & 0o077 == 0
    terminal.finished(3)
    terminal.send(ctrl("c") * 2)
    assert terminal.ended() == 0


def test_live_output_interruption_and_waiting_messages(place, start):
    place.record(call("bash", command="seq 100; printf '\\033]0;title\\a'; echo still $((6*7)); sleep 600"))
    terminal = start("--allow", "bash")
    terminal.say("go")
    terminal.see("still 42")
    terminal.say("and then")
    terminal.see("next: and then")
    terminal.send(ESC)
    terminal.finished()
    assert "✕ interrupted" in terminal.text
    assert "> and then" in terminal.text
    assert len(terminal.events("user_message")) == 1
    assert not terminal.screen.title

    terminal.send(ctrl("u"))
    terminal.say("!seq 1000 1300")
    terminal.say("what was that?")
    terminal.finished(2)
    assert "│ 1101\n" in terminal.everything
    assert "101 earlier lines (ctrl+o)" in terminal.everything
    terminal.send(ctrl("o"))
    terminal.see("\n1000\n1001\n")


def test_a_first_start_explains_itself_and_stays_usable(place, start):
    terminal = start()
    terminal.see("_API_KEY")
    assert "no model" in terminal.status
    terminal.say("hello")
    terminal.until(lambda: terminal.everything.count("ANTHROPIC_API_KEY") == 2)
    terminal.see("> hello")
    terminal.send(ctrl("u"))
    terminal.say("!echo $((6*7))")
    terminal.answer("y")
    terminal.see("│ 42")
    terminal.say("/model ollama/tiny")
    terminal.until(lambda: "ollama/tiny" in terminal.status)
    terminal.say("/quit")
    assert terminal.ended() == 0


def test_the_picker_opens_a_headless_conversation(place, start):
    place.record(call("bash", command="git push"), {"text": "I was refused."})
    place.moh("run", "publish the release")
    place.moh("run", "something else")
    terminal = start()
    terminal.say("/resume")
    terminal.see("2 of 2")
    terminal.send(ESC)
    terminal.until(lambda: "2 of 2" not in terminal.text)
    terminal.say("/resume s")
    terminal.see("2 of 2")
    terminal.send(DOWN + ENTER)
    terminal.see("I was refused.")
    assert "> publish the release\n\n◌ permission bash · git push\n✕ denied" in terminal.text
    assert "something else" not in terminal.everything


def test_the_manual_opens_over_the_conversation_and_backspace_still_erases(start):
    terminal = start()
    terminal.send("draftx" + BACKSPACE)
    terminal.until(lambda: "> draft" in terminal.rows)
    terminal.settle()
    before = terminal.rows
    for opening, closing in ((ctrl("h"), "q"), (F1, ESC)):
        terminal.send(opening)
        terminal.see("Keys and commands")
        assert terminal.status.startswith("◌ Normal")
        terminal.send(" ")
        terminal.until(lambda: "Keys and commands" not in terminal.text)
        terminal.send(closing)
        terminal.until(lambda: terminal.rows == before)

    modes = termios.tcgetattr(terminal.slave)
    modes[6][termios.VERASE] = b"\b"
    termios.tcsetattr(terminal.slave, termios.TCSANOW, modes)
    terminal.send(ctrl("h"))
    terminal.until(lambda: "> draf" in terminal.rows)


def test_moh_manual_on_a_terminal(start):
    terminal = start("manual", "getting-started", wait=False, columns=120, lines=50)
    terminal.see("[getting-started]")
    terminal.send(RIGHT)
    terminal.see("Keys and commands")
    terminal.see("steers (see agent)")
    assert ".md" not in terminal.text
    terminal.send("q")
    assert terminal.ended() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_restores_the_terminal(place, start, number):
    place.record(call("bash", command="true"))
    terminal = start()
    terminal.say("go")
    terminal.asked()
    terminal.send(F1)
    terminal.until(lambda: terminal.screen.has_mode(ALTERNATE_SCREEN))
    terminal.process.send_signal(number)
    assert terminal.ended() == 130
    assert terminal.events("cancelled")


@pytest.mark.parametrize("broken", ["prompt.Prompt.draw", "transcript.Transcript.show_text"])
def test_a_crash_restores_the_terminal(place, start, broken):
    place.record({"text": "hello", **call("bash", command="true")})
    program = f"""
from moh.supervisor.clients.interface import prompt
from moh.supervisor.clients.interface import transcript
from moh.supervisor.main import main
{broken} = lambda *_: 1 / 0
main()
"""
    terminal = start(argv=[sys.executable, "-c", program])
    terminal.say("go")
    assert terminal.ended() == 1
    assert "ZeroDivisionError" in terminal.everything


def test_what_cannot_start_says_why(place, start):
    done = place.moh()
    assert done.returncode == 2
    assert "moh run" in done.stderr
    terminal = start("--resume", "nothing like it", wait=False)
    assert terminal.ended() == 2
    assert "moh: no conversation here" in terminal.text


def test_a_closed_terminal_ends_moh(start):
    terminal = start("--allow", "bash")
    terminal.say("!echo $((6*7)); sleep 600")
    terminal.see("│ 42")
    terminal.hang_up()
    assert terminal.process.wait(30) == 130
    assert terminal.events("cancelled")


def test_leaving_prints_the_last_hash(place, start):
    terminal = start()
    terminal.say("/quit")
    assert terminal.ended() == 0
    last = terminal.events("session_start", "notice")[-1]
    assert terminal.everything.rstrip().endswith(f"moh: last hash {last['hash']}")


def test_the_audit_names_the_models_and_leaves_out_a_run_that_was_only_opened(place, start):
    start().close()
    assert place.moh("audit").stdout.startswith("No activity in this project.")
    place.record({"text": "first"})
    terminal = start()
    terminal.say("one")
    terminal.finished()
    terminal.say("/model recorded/other")
    terminal.say("two")
    terminal.finished(2)
    [run] = runs(place)
    assert (run["model"], run["models"]) == ("recorded/replies", ["recorded/replies", "recorded/other"])
    assert " · recorded/replies, recorded/other · " in place.moh("audit").stdout
