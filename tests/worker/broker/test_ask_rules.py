"""`permissions.ask`: at the gate, and for whatever program a command starts."""

import json

import pytest

from tests.supervisor.agent.tools.using import bash, grep, read, results, write
from tests.worker.broker.network.test_conversation import conversation

ASKS = [
    "bash:git push",
    "write:db/migrations/**",
    "read:*.key",
    "net:*.example.com",
    "fetch:https://docs.test/admin/**",
]
PROJECT = """
git init -q --bare remote; git remote add origin remote; git commit -q --allow-empty -m first
mkdir -p db/migrations; echo 1 > db/migrations/1; echo secret > db/a.key; echo 'git push -q origin HEAD' > deploy
"""


@pytest.mark.parametrize(
    ("action", "flags", "decision"),
    [
        ("bash:git push", ["--auto-accept"], "ask"),
        ("bash:make && sh -c 'git -C . push -f'", ["--allow=bash"], "ask"),
        ("bash:git push", ["--allow=bash:git push", "--allow=inspect"], "ask"),
        ("bash:git push origin topic", ["--allow=bash:git push origin topic"], "allow"),
        ("bash:git push", ["--deny=bash:git"], "deny"),
        ("bash:git push", ["--yolo"], "allow"),
        ("bash:git stash push", ["--auto-accept"], "allow"),
        ("bash:echo 1 > db/migrations/2", ["--auto-accept"], "ask"),
        ("edit:db/migrations/1", ["--allow=write:db/**"], "ask"),
        ("write:db/other", ["--auto-accept"], "allow"),
        ("read:db/a.key", [], "ask"),
        ("net:api.example.com:443", ["--auto-accept"], "ask"),
        ("fetch:https://api.example.com/", [], "ask"),
        ("fetch:https://docs.test/admin/x", [], "ask"),
        ("fetch:https://docs.test/guide", [], "allow"),
    ],
)
def test_the_verdict(place, action, flags, decision):
    place.write("moh.json", json.dumps({"permissions": {"ask": ASKS}}))
    verdict = json.loads(place.moh("check", "--json", *flags, action).stdout)
    assert verdict["decision"] == decision
    assert (verdict["rule"] in ASKS and "asks about" in verdict["reason"]) == (decision == "ask")


def test_with_nobody_to_ask_no_program_gets_past(anywhere):
    anywhere.host(PROJECT)
    anywhere.configure(permissions={"ask": ASKS})
    commands = [
        "sh deploy",
        "sed -i 1d db/*/1",
        "touch db/migrations/2",
        "mv db moved",
        "cat db/*.key",
        "ln db/a.key x",
    ]
    calls = [
        *map(bash, commands),
        read("db/a.key"),
        write("db/migrations/3", ""),
        bash("ls db/*/; touch db/b"),
        grep("e"),
    ]
    *refused, allowed, found = results(anywhere, calls, "--auto-accept")
    assert {result["status"] for result in refused} == {"refused"}
    assert "tried to start `git push -q origin HEAD`" in refused[0]["output"]
    assert allowed["status"] == "ok"
    assert "secret" not in found["output"] and "try the read tool" in found["output"]
    assert anywhere.host("git -C remote branch; cat db/migrations/*") == "1\n"


def test_a_search_outside_the_project_goes_on_without_what_asks(anywhere):
    anywhere.configure(permissions={"ask": ["read:/**/*.key"]})
    outside = anywhere.home / "notes"
    outside.mkdir()
    (outside / "a.key").write_text("word kept")
    (outside / "b.txt").write_text("word shown")
    (found,) = results(anywhere, [grep("word", path=str(outside))], "--auto-accept", f"--allow=read:{outside}")
    assert "shown" in found["output"] and "kept" not in found["output"]


def test_a_yes_holds_for_one_rule_and_one_command(anywhere):
    anywhere.host(PROJECT)
    anywhere.configure(permissions={"ask": ASKS})
    push = ("start `git push -q origin HEAD`", "y")
    with conversation(anywhere, "--auto-accept") as person:
        person.runs("sh deploy; sh deploy", push)
        assert "secret" in person.runs("sh deploy; cat db/*.key", push, ("read db/a.key", "y"))
        assert "Exit" not in person.runs("git push -q origin HEAD:b", ("bash:git push -q origin HEAD:b", "y"))
        assert "said no" in person.runs("rm -r db", ("remove db/migrations/1", "n"))
    assert len(anywhere.host("git -C remote branch").splitlines()) == 2
