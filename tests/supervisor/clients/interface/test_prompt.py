"""The permission prompt, in the real program on a real terminal."""

import pytest

from tests.supervisor.clients.interface.terminal import BACKSPACE, END, ENTER, ESC, F1, SHIFT_TAB, TAB, ctrl, paste
from tests.support import call


def bash(command, **more):
    return call("bash", command=command, **more)


def results(terminal):
    return [(event["status"], event["output"]) for event in terminal.events("tool_result")]


def test_each_key_has_its_effect(place, start):
    place.record(
        bash("git status && touch once"),
        bash("touch refused"),
        bash("touch escaped"),
        bash("touch explained"),
        bash("touch wrong"),
        bash("git log --oneline"),
        bash("git log -1"),
        bash("touch interrupted"),
    )
    terminal = start("--allow", "bash:git status", "--deny", "bash:rm")
    terminal.say("go")
    terminal.asked("$ git status && touch once\n                ^^^^^^^^^^\n")
    assert terminal.cell("touch once", 0).underscore
    assert not terminal.cell("git status &&").underscore
    assert "why " in terminal.prompt
    terminal.answer("y")
    terminal.answer("n", to="touch refused")
    terminal.answer(ESC, to="touch escaped")

    terminal.asked("touch explained")
    terminal.send(TAB)
    terminal.see("What should the model do instead?")
    terminal.say("use make")

    terminal.asked("touch wrong")
    terminal.send("e")
    terminal.see("> touch wrong")
    terminal.send(ESC)
    terminal.asked("touch wrong")
    terminal.send("e")
    terminal.see("> touch wrong")
    terminal.say(BACKSPACE * 5 + "right")
    terminal.answer("y", to="touch right")

    terminal.answer("a", to="a adds  bash:git log  for this conversation")
    terminal.asked("touch interrupted")
    terminal.send(ctrl("c"))
    terminal.finished()

    assert sorted(path.name for path in place.project.iterdir()) == [".git", "once", "right"]
    _, refused, escaped, explained, edited, *_ = results(terminal)
    assert [refused[0], escaped[0], explained[0]] == ["refused"] * 3
    assert "use make" in explained[1]
    assert "touch right" in edited[1]
    assert "✓ bash touch right" in terminal.everything
    assert "bash:git log -1" not in [event["action"] for event in terminal.events("permission_requested")]
    assert terminal.events("cancelled")
    terminal.say("/rules")
    terminal.see("allow  bash:git log  (conversation)")


def test_typing_and_pasting_approve_nothing(place, start):
    place.record(bash("touch first"), bash("touch second"))
    terminal = start()
    terminal.say("go")
    while not terminal.prompt:
        terminal.send("y")
        terminal.idle(0.02)
    for letter in " maybe later":
        terminal.send(letter)
        terminal.idle(0.05)
    terminal.asked()
    terminal.send(ENTER + paste("y") + paste("a\r"))
    terminal.see("laterya")
    terminal.asked()
    terminal.send("yes and")  # After a pause, a word that starts with an answer.
    terminal.send(SHIFT_TAB)
    terminal.see("Auto-accept")
    terminal.asked()
    assert not terminal.answers()

    terminal.send(F1)  # Keys for the manual are not for the question behind it.
    terminal.see("a question is waiting")
    terminal.send("yqy")
    terminal.asked()
    terminal.idle(0.7)
    assert not terminal.answers()

    terminal.send(ctrl("c"))
    terminal.finished()
    assert not (place.project / "first").exists()
    assert "y maybe laterya\n  yes and" in terminal.text


def test_nothing_is_hidden_or_obeyed(place, start):
    tricky = "echo '\x1b[2K\x1b]0;title\x07\rsafe \u202egnp.exe \u200b' p\u0430ypal"
    long = "\n".join([*(f"echo line {number}" for number in range(30)), f"echo{' ' * 300}; touch tail"])
    place.record({"text": "\x1b]0;title\x07&#x202e;", **bash(tricky)}, bash(long))
    terminal = start()
    terminal.say("go")
    terminal.asked(r"echo '\x1b[2K\x1b]0;title\x07\rsafe \u202egnp.exe \u200b'")
    assert "CYRILLIC SMALL LETTER A" in terminal.prompt
    terminal.answer("y")

    terminal.asked("more rows")
    assert not terminal.cell("[y]").reverse
    seen = terminal.prompt
    terminal.resize(60, 6)
    terminal.see("A question needs a larger window")
    terminal.resize(60, 20)
    terminal.asked("more rows")
    seen += terminal.prompt
    for key in ("y", END, " ", *[" "] * 10):  # None of them skips a row, and this `y` only turns the page.
        before = terminal.prompt
        terminal.send(key)
        terminal.until(lambda before=before: terminal.prompt != before)
        seen += terminal.prompt
        if "more rows" not in terminal.prompt:
            break
    assert len(terminal.answers()) == 1
    assert all(f"echo line {number}\n" in seen for number in range(30))
    terminal.answer("y", to="; touch")
    terminal.finished()
    assert (place.project / "tail").exists()
    assert not terminal.screen.title
    assert not any(char.encode() in terminal.raw for char in "\u202e\u200b")


def test_files_show_their_diff_and_where_they_really_are(place, start):
    notes = place.write("notes.txt", "one\ntwo\nthree\n")
    (place.project / "link").symlink_to(place.outside)
    place.record(
        call("edit", path="notes.txt", oldText="two", newText="2"),
        call("write", path="new.txt", content="draft"),
        call("write", path="link/far.txt", content="far\n"),
        call("write", path=".git/hooks/pre-commit", content="#!/bin/sh\n"),
    )
    terminal = start()
    terminal.say("go")
    terminal.asked("1   one\n2 - two\n2 + 2\n3   three\n")
    assert (terminal.cell("- two").fg, terminal.cell("+ 2").fg) == ("red", "green")
    assert str(notes) in terminal.prompt
    notes.write_text("zero\none\ntwo\n")
    terminal.send("y")
    terminal.answer("y", to="3 - two")

    terminal.asked("+ draft")
    terminal.send("y" + BACKSPACE)  # Taken back in time.
    terminal.idle(0.4)
    terminal.send("e")
    terminal.see("> draft")
    terminal.say(" and more")
    terminal.answer("y", to="+ draft and more")

    terminal.asked(f"really  {place.outside}/far.txt")
    assert "[a]" not in terminal.prompt
    terminal.answer("y")
    terminal.asked("pre-commit")
    assert "[a]" not in terminal.prompt
    terminal.send("a")
    terminal.see("draft")
    terminal.answer(ESC)
    terminal.finished()

    assert "✓ edit notes.txt\n  │ - two\n  │ + 2\n" in terminal.everything
    assert "│ + draft" not in terminal.everything
    assert notes.read_text() == "zero\none\n2\n"
    assert (place.project / "new.txt").read_text() == "draft and more"
    assert (place.outside / "far.txt").read_text() == "far\n"
    assert not (place.project / ".git/hooks/pre-commit").exists()


def test_an_extensions_question_is_yes_or_no_even_where_a_rule_allows(place, start):
    script = place.moh_home / "careful.sh"
    script.write_text("""while read -r action; do echo '{"decision": "ask", "reason": "is it Friday?"}'; done""")
    place.configure(extensions=[{"name": "careful", "command": ["sh", str(script)]}])
    place.record(bash("touch one"), bash("touch two"))
    terminal = start("--allow", "bash")
    terminal.say("go")
    terminal.asked("extension careful: is it Friday?")
    assert terminal.prompt.endswith("\n[y] yes  [n] no (or esc)")
    terminal.send(TAB + "a")
    terminal.see("your draft")
    terminal.answer("y")
    terminal.answer("n", to="touch two")
    terminal.finished()
    assert [(place.project / name).exists() for name in ("one", "two")] == [True, False]


def test_a_question_between_turns(place, start):
    serve = "import socket, time; s = socket.create_server(('127.0.0.1', 8123)); time.sleep(600)"
    place.record(bash(f'python3 -c "{serve}"', background=True))
    terminal = start("--allow", "bash")
    if terminal.events("session_start")[0]["sandbox"]["mechanism"] != "namespaces":
        pytest.skip("without namespaces, a server is on the host's loopback already")
    terminal.say("go")
    terminal.asked("Let your own browser reach this server?\n\n→ localhost:8123")
    terminal.until(lambda: terminal.events("done"))
    terminal.answer("n")
    assert terminal.answers()[-1]["type"] == "permission_denied"
