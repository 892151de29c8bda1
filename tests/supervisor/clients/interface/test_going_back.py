"""Seeing what changed and taking it back, in the real program on a real terminal."""

from tests.supervisor.clients.interface.terminal import DOWN, ENTER, ESC, ctrl
from tests.support import call

DONE = {"text": "done"}


def bash(command, **more):
    return call("bash", command=command, **more)


def names(place):
    return sorted(path.name for path in place.project.iterdir() if path.name != ".git")


def test_a_step_names_its_files_and_undo_and_redo_name_them_again(place, start):
    for name in "abcdef":
        place.write(name, "old\n")
    place.record(bash("sed -i s/old/new/ ?"), DONE, bash(r"touch $'\e]0;title\a' n{10..29}; echo made"))
    terminal = start("--allow", "bash", columns=120)
    terminal.say("/undo")
    terminal.see("✕ there is nothing to undo in this project.")
    terminal.say("one")
    terminal.see("✓ bash sed -i s/old/new/ ?\n  ± changed a, b, c, d, e, f\n")
    terminal.finished()
    terminal.say("two")
    terminal.see("│ made\n  ± added \\x1b]0;title\\x07, n10, n11, n12, n13, n14, n15, n16 and 13 more\n")
    terminal.say("/undo")
    terminal.see("↶ undone “two” · removed \\x1b]0;title\\x07, n10")
    assert names(place) == list("abcdef")
    assert not terminal.screen.title

    place.write("f", "mine\n")
    terminal.say("/undo")
    terminal.see("↶ undone “one” · changed a, b, c, d, e · left f: ")
    assert place.host("cat a f") == "old\nmine\n"
    terminal.say("/redo")
    terminal.see("↷ redone “one” · changed a, b, c, d, e")
    assert place.host("cat a f") == "new\nmine\n"
    terminal.say("/undo everything")
    terminal.see("/undo takes only --all")
    terminal.send(ctrl("d"))
    assert terminal.ended() == 0

    terminal = start("--resume", columns=120, lines=50)
    terminal.see("  ± changed a, b, c, d, e, f\n")
    terminal.see("↷ redone “one” · changed a, b, c, d, e")


def test_what_undo_cannot_restore_is_named(place, start):
    place.write("big", "x" * (2 << 20))
    place.configure(sandbox={"limits": {"undoMb": 1}})
    place.record(call("write", path=str(place.outside / "note"), content="hi"), bash("rm big"))
    terminal = start("--yolo", columns=200)
    terminal.say("go")
    terminal.see(f"  ! undo cannot restore {place.outside}/note: outside the project")
    terminal.see("  ± removed big\n  ! undo cannot restore big: over sandbox.limits.undoMb")


def test_undo_waits_for_the_turn_and_keeps_to_its_own_conversation(place, start):
    place.exec("touch earlier")
    place.record(bash("touch one; until [ -e go ]; do sleep 0.05; done; touch two"))
    terminal = start("--allow", "bash", columns=120)
    terminal.say("/undo")
    terminal.see("↶ undone “!touch earlier”: a turn of another conversation, ")
    assert names(place) == []
    terminal.say("/redo")
    terminal.see("↷ redone “!touch earlier”: a turn of another conversation, ")

    terminal.say("!touch zero")
    terminal.say("work")
    terminal.until(lambda: "one" in names(place))
    place.exec("touch later")
    terminal.say("/undo all")
    terminal.see("next: /undo all")
    place.write("go", "")
    terminal.see("↶ undone “work” · removed one, two\n↶ undone “!touch zero” · removed zero")
    terminal.say("/undo")
    terminal.see("nothing more to undo in this conversation")
    assert names(place) == ["earlier", "go", "later"]


def test_undo_stops_a_job_only_if_it_holds_the_turn(place, start):
    place.record(bash("sleep 600 &"), bash("touch a"), DONE, bash("(echo up; sleep 600) >log &"), DONE)
    terminal = start("--allow", "bash", columns=160)
    terminal.say("one")
    terminal.say("/undo")
    terminal.see("↶ undone “one” · removed a")
    terminal.say("two")
    terminal.say("/undo")
    terminal.see("↶ undone “two” · removed log")
    assert "! stopped job 2, (echo up; sleep 600) >log & · undo cannot run while" in terminal.text
    assert [event["number"] for event in terminal.events("job_stopped")] == [2]
    assert names(place) == []


def test_a_job_s_later_changes_are_named_when_it_ends(place, start):
    place.record(bash("(until [ -e go ]; do sleep 0.05; done; touch late) &"))
    terminal = start("--allow", "bash")
    terminal.say("go")
    terminal.finished()
    place.write("go", "")
    terminal.see("· a job added late")


def rewind(terminal, message, what):
    terminal.say(f"/rewind {message}")
    terminal.see("Go back to before which message?")
    terminal.send(ENTER)
    terminal.see(f"What goes back to before “{message}”?")
    terminal.say(what)


def test_rewinding_the_files_the_conversation_or_both(place, start):
    place.record(*(reply for name in "abc" for reply in (bash(f"touch {name}"), DONE)))
    terminal = start("--allow", "bash", columns=120)
    terminal.say("/rewind")
    terminal.see("no message to go back to")
    for turns, message in enumerate(("one", "two", "three"), 1):
        terminal.say(message)
        terminal.finished(turns)
    terminal.say("/rewind")
    terminal.see("3 of 3")
    terminal.send(DOWN + ENTER)
    terminal.see("before “two”?")
    terminal.send(ESC)
    terminal.until(lambda: "esc closes" not in terminal.text)

    rewind(terminal, "three", "files")
    terminal.see("↶ undone “three” · removed c")
    assert (names(place), terminal.events("rewound")) == (["a", "b"], [])

    rewind(terminal, "two", "conversation")
    terminal.see("↶ the conversation is back to before “two” · files that may differ from then: b\n\n> two")
    assert names(place) == ["a", "b"]
    terminal.send(ctrl("u"))

    rewind(terminal, "one", "both")
    terminal.see("↶ the conversation is back to before “one”\n\n> one")
    assert names(place) == []
    terminal.send(ctrl("u") + ctrl("d"))
    assert terminal.ended() == 0
    shown = place.moh("sessions", "three").stdout
    assert shown.index("> three") < shown.index("back to before “two”") < shown.index("back to before “one”")
    assert place.moh("audit", "--verify").returncode == 0


def test_diff_is_coloured_safe_and_cut_short(place, start):
    place.write("a", "old\n")
    terminal = start("--allow", "bash", columns=120)

    def read(command, text):
        terminal.say(command)
        terminal.until(lambda: "q closes" in terminal.text and text in terminal.text)

    def close():
        terminal.send("q")
        terminal.until(lambda: "q closes" not in terminal.text)

    terminal.say("/diff")
    terminal.see("no changes from this conversation")
    terminal.say("/diff a")
    terminal.see("/diff takes only")
    terminal.say(r"!printf 'new\e]0;title\a\377\n' >a; head -c 9999 /dev/urandom >b")
    read("/diff", "(binary content)")
    assert "  -old\n  +new\\x1b]0;title\\x07\\xff\n" in terminal.text
    assert (terminal.cell("-old").fg, terminal.cell("+new").fg) == ("red", "green")
    assert "literal" not in terminal.text
    assert not terminal.screen.title
    close()

    terminal.say("!(printf %5000s | tr ' ' x; seq 300000) >long")
    read("/diff --turn", "Only the start is shown")
    assert "(+4,002 characters)" in terminal.text
    assert "-old" not in terminal.text
    terminal.send("G")
    terminal.see("  +9997\nOnly the start is shown")
    close()
    read("/diff --stat", "long")
    assert "@@" not in terminal.text


def test_diff_says_that_the_record_is_gone(place, start):
    place.run([call("write", path="a", content="1")], "--allow", "write")
    place.moh("clean", "--yes")
    terminal = start("--resume")
    terminal.say("/diff")
    terminal.see("the record of earlier changes is gone")


def test_resuming_shows_an_undo_that_was_made_meanwhile(place, start):
    place.run([call("write", path="a", content="1")], "--allow", "write")
    place.moh("undo")
    start("--resume").see("done\n\n↶ undone “go” · removed a")
