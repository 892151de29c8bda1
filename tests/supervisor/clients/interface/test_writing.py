"""The menu, the editor and new lines, on a real terminal."""

# ruff: noqa: F811

import os
import signal
import termios

import pytest

from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.clients.interface.terminal import BRACKETED_PASTE, DOWN, ENTER, ESC, TAB, UP, ctrl, paste
from tests.support import call


def sent(terminal):
    return [message["text"] for message in terminal.events("user_message")]


def test_paths_are_completed_and_attached(place, endpoint, start):
    files = {"src/parser.py": "PARSER", "src/printer.py": "PRINTER", "my notes/to do.md": "TODO", "build/parser.o": ""}
    for name, text in (files | {".gitignore": "build/\n"}).items():
        place.write(name, text)
    terminal = start()
    terminal.send("see @")
    terminal.see("› my notes/\n  src/\n  .gitignore\n")
    terminal.send("spr")
    terminal.see("› src/printer.py\n  src/parser.py\n  ↑ ↓ move")
    terminal.send(UP + DOWN + DOWN)
    terminal.see("› src/parser.py")
    terminal.send(ENTER + "and @my" + TAB)
    terminal.see('> see @src/parser.py and @"my notes/"\n› my notes/to do.md')
    terminal.send(TAB)
    terminal.see('@"my notes/to do.md"\n\n')
    assert "build" not in terminal.text
    assert not sent(terminal)
    terminal.send(ENTER)
    terminal.finished()
    assert all(text in endpoint.told(0) for text in ("PARSER", "TODO"))


def test_enter_esc_and_the_arrows_keep_their_meaning_outside_the_menu(place, endpoint, start):
    place.write("notes", "")
    terminal = start()
    terminal.send("one @notes")
    terminal.see("› notes")
    terminal.send(ENTER)
    terminal.finished()
    terminal.send("two @no")
    terminal.see("› notes")
    terminal.send(ESC)
    terminal.until(lambda: "› notes" not in terminal.text)
    terminal.send(ENTER)
    terminal.finished(2)
    for turns, keys in enumerate((paste("three @no"), "me@no", UP + UP), 3):
        terminal.send(keys)
        terminal.settle()
        terminal.send(ENTER)
        terminal.finished(turns)
    assert sent(terminal) == ["one @notes", "two @no", "three @no", "me@no", "three @no"]


def test_new_files_other_folders_and_hostile_names(place, start):
    place.write("bad\x1b]0;title\x07\u202e.txt", "")
    (place.home / "diary.txt").touch()
    (place.outside / "far.txt").touch()
    terminal = start("--auto-accept")
    terminal.send("@bad")
    terminal.see(r"› bad\x1b]0;title\x07\u202e.txt")
    terminal.send(TAB + "@~/di" + TAB)
    terminal.see(r"> @bad\x1b]0;title\x07\u202e.txt @~/diary.txt")
    assert b"\x1b]0" not in terminal.raw
    terminal.send(ctrl("u") + f"@{place.outside}/")
    terminal.see("outside/far.txt")
    terminal.say(ctrl("u") + "!mkdir made; touch made/fresh.c; echo $((6*7))x")
    terminal.see("42x")
    terminal.send("@frc")
    terminal.see("› made/fresh.c")


def test_commands_are_in_the_same_menu(place, start):
    terminal = start()
    terminal.send("/r")
    terminal.see("› /resume")
    terminal.send(UP)
    terminal.see("› /rules")
    terminal.send(ENTER)
    terminal.see("no rules are in force")


@pytest.mark.parametrize("key", ["\x1b[13;2u", "\x1b[27;2;13~"])
def test_shift_enter_starts_a_line(place, endpoint, start, key):
    terminal = start()
    terminal.say(f"one{key}two")
    terminal.finished()
    assert sent(terminal) == ["one\ntwo"]


def test_each_of_several_edits_is_shown(place, start):
    place.write("a", "one\ntwo\n")
    edits = [{"oldText": "one", "newText": "ONE"}, {"oldText": "two", "newText": "TWO"}]
    place.record(call("read", path="a"), call("edit", path="a", edits=edits))
    terminal = start("--auto-accept")
    terminal.say("go")
    terminal.see("  │ - one\n  │ + ONE\n  │ ⋮\n  │ - two\n  │ + TWO\n")


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_the_editor_has_the_terminal_while_a_question_arrives(place, start):
    editor = script(place.outside / "my editor", 'echo "$1 $(cat "$2")"; read -r line; echo "$line" >> "$2"')
    waiting = "echo at $((6*7)); until [ -e gate ]; do sleep 0.02; done"
    place.record(call("bash", command=waiting), call("write", path="new", content="x"))
    terminal = start("--allow", "bash", env={"VISUAL": f"'{editor}' --wait", "EDITOR": "false"})
    terminal.say("go")
    terminal.see("at 42")
    terminal.send("first" + ctrl("g"))
    terminal.see("--wait first")
    assert termios.tcgetattr(terminal.slave)[3] == terminal.modes_before[3]
    assert not terminal.screen.has_mode(BRACKETED_PASTE)
    (file,) = place.moh_home.glob("state/*/message.md")
    assert not (file.stat().st_mode | file.parent.stat().st_mode) & 0o077
    written = len(terminal.raw)
    place.write("gate", "")
    terminal.resize(90, 24)
    terminal.until(lambda: len(terminal.events("tool_call")) == 2)
    terminal.settle()
    assert not terminal.raw[written:].strip(b"\a")
    terminal.say("y")
    terminal.asked("new")
    assert not (place.project / "new").exists()
    terminal.answer("n")
    terminal.see("> first\n  y\n")
    assert not file.parent.exists()


def test_no_command_reaches_the_editors_file(place, start):
    editor = script(place.outside / "editor", f'echo "$1" > {place.project}/name; read -r line')
    command = 'echo at $((6*7)); until [ -s name ]; do sleep 0.02; done; cat "$(cat name)"; echo x > "$(cat name)"'
    place.record(call("bash", command=command))
    terminal = start("--allow", "bash", env={"EDITOR": editor})
    terminal.say("go")
    terminal.see("at 42")
    terminal.send("PRIVATE" + ctrl("g"))
    terminal.until(lambda: terminal.events("tool_result"))
    assert "PRIVATE" not in terminal.events("tool_result")[0]["output"]
    terminal.send(ENTER)
    terminal.see("> PRIVATE")


def test_an_interrupted_editor_loses_nothing(place, start):
    editor = script(place.outside / "editor", 'echo saved > "$1"; echo editing; exec sleep 600')
    terminal = start("--auto-accept", env={"EDITOR": editor})
    terminal.send("draft" + ctrl("g"))
    terminal.see("editing")
    terminal.send(ctrl("c"))
    terminal.see("the editor ended with signal 2")
    terminal.see("> draft")
    terminal.send(ctrl("u") + UP)
    terminal.see("> saved")
    terminal.say(ctrl("u") + "!echo $((6*7))x")
    terminal.see("42x")


def test_the_editor_ends_with_moh(place, start):
    editor = script(place.outside / "editor", 'echo saved > "$1"; stty raw; echo "pid $$ ."; exec sleep 600')
    terminal = start(env={"EDITOR": editor})
    terminal.send(ctrl("g"))
    terminal.see("pid ")
    pid = terminal.text.split("pid ")[1].split()[0]
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.ended() == 130
    assert not os.path.exists(f"/proc/{pid}")
    assert "+saved" in next(place.moh_home.rglob("history")).read_text()


@pytest.mark.parametrize(
    "setting", ["mine", "./bin/mine", "{project}/bin/mine", "sh {project}/bin/mine", "link", "through", "'"]
)
def test_the_editor_is_never_from_the_project(place, start, setting):
    (place.outside / "link").symlink_to(script(place.project / "bin/mine", f"touch {place.outside}/ran"))
    (place.project / "hop").symlink_to(script(place.home / "other", f"touch {place.outside}/ran"))
    (place.outside / "through").symlink_to(place.project / "hop")
    path = f"{place.project}/bin:bin:{place.outside}:{place.env['PATH']}"
    terminal = start(wait=False, env={"EDITOR": setting.format(project=place.project), "PATH": path})
    terminal.see("Normal")
    terminal.send("draft" + ctrl("g"))
    terminal.see("$VISUAL")
    terminal.see("> draft")
    assert not (place.outside / "ran").exists()
