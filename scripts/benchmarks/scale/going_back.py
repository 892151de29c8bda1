"""Showing changes and taking them back, from the shell and in the interface."""

from contextlib import closing

from scripts.benchmarks import conversations, interface, projects
from scripts.benchmarks.scale.clients import ALLOW, END, TrustingEditor, enter, resumed, subcommands
from tests.supervisor.clients.interface.terminal import ALTERNATE_SCREEN
from tests.supervisor.conversations.samples import save
from tests.support import call

_CHANGE = call("bash", command="sed -i '1s/$/./' src/*/*/*")


def _converse(place, turns, earlier_steps):
    log = save(place.moh_home / "state", *conversations.conversation(earlier_steps), project=place.project)
    with closing(TrustingEditor(place, *ALLOW)) as editor:
        editor.load(log.id)
        for turn in range(turns):
            editor.prompt("again" if turn else "begin")
    return log.id


def _contents(place):
    return {path: path.read_bytes() for path in place.project.glob("src/*/*/*")}


def _going_back(place, files=10, turns=1, earlier_steps=0):
    projects.plant(place, files).record(*[_CHANGE, {"text": "More?"}] * (turns - 1), _CHANGE, {"text": END})
    before, undo = _contents(place), "undo --all" if turns > 1 else "undo"

    def leaving(contents, times):
        assert _contents(place) == contents, times
        return times

    def in_interface(conversation, after):
        with resumed(place, conversation) as terminal:
            ms = {}
            for command, shows in (("/diff", "@@"), ("/diff --stat", "(+1 -1)")):
                ms[f"`{command}`"] = enter(terminal, command, shows)
                terminal.send("q")
                interface.wait_for(terminal, f"\x1b[?{ALTERNATE_SCREEN}l")
            ms |= leaving(before, {f"`/{undo}`": enter(terminal, f"/{undo}", "undone “begin”")})
            ms |= leaving(after, {"`/redo`": enter(terminal, "/redo", "redone “begin”")})
            interface.drain(terminal, 0.2)
            choosing = enter(terminal, "/rewind begin", "chooses") + enter(terminal, "", "Both")
            return ms | leaving(before, {"`/rewind`": choosing + enter(terminal, "", "back to before “begin”")})

    def times():
        conversation, last = _converse(place, turns, earlier_steps), f"file{files - 1}.py"
        after = _contents(place)
        ms = in_interface(conversation, after)
        ms |= leaving(after, subcommands(place, {"redo": "", "diff": last, "diff --stat": last}))
        return ms | leaving(before, subcommands(place, {undo: ""}))

    return times


def _long_patch(place, lines):
    line = "変更された行は、すべてここに表示されます。"
    place.record(call("write", path="notes", content=f"{line * 2}\n" * lines), {"text": END})
    conversation = _converse(place, turns=1, earlier_steps=0)

    def times():
        with resumed(place, conversation) as terminal:
            return {"`/diff`": enter(terminal, "/diff", line)} | subcommands(place, {"diff": line})

    return times


FEATURES = {
    "a turn that changed {:,} files": (_going_back, 100),
    "{:,} turns with changes": (lambda place, count: _going_back(place, turns=count), 10),
    "a change after {:,} steps": (lambda place, count: _going_back(place, earlier_steps=count), 200),
    "a patch of {:,} lines in Japanese": (_long_patch, 800),
}
