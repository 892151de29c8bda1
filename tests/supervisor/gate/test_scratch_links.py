"""A link that a command under `inspect` leaves in scratch space gives a later redirect no way into the project."""

import os

from moh.supervisor.gate import facts
from moh.supervisor.gate.client import No
from tests.supervisor.agent.tools.using import bash, in_turn
from tests.supervisor.driving import conversation


def test_a_redirect_through_such_a_link_is_held_to_inspect(anywhere):
    file, name = anywhere.write("a", "kept"), anywhere.root.name
    places = ["$TMPDIR", f"/tmp/{name}", f"/dev/shm/{name}", f"{'../' * 20}tmp/{name}", f"//tmp/{name}"]
    plant = "; ".join(f"mkdir -p {place}; ln -s $PWD/a {place}/file; ln -s $PWD {place}/folder" for place in places[:3])
    tries = [text.format(place) for place in places for text in ("echo x > {}/file", "> {}/folder/new")]
    plain = "echo fine > $TMPDIR/plain; cat $TMPDIR/plain"
    rules = ["--allow", "inspect", "--allow", "bash:echo", "--allow", "bash:cat"]
    planted, *tried, last = in_turn(anywhere, [bash(text) for text in (plant, *tries, plain)], *rules)
    assert "ln:" not in planted
    assert [output for output in tried if "was ended when it tried to" not in output] == []
    assert (file.read_text(), sorted(os.listdir(anywhere.project)), last) == ("kept", [".git", "a"], "fine\n")


async def test_text_with_no_program_is_held_though_the_link_was_not_seen(here, monkeypatch):
    """As when a job makes the link just after the verdict."""
    monkeypatch.setattr(facts, "_may_be_diverted", lambda *_: False)
    file = here.write("a", "kept")
    async with conversation(here, "--allow", "inspect") as talk:
        await talk.do(bash("ln -s $PWD/a $TMPDIR/link"))
        await talk.do(bash("> $TMPDIR/link"), No())
    assert file.read_text() == "kept"
