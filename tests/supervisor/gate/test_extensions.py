import json
import os
import socket
import subprocess
import sys

import pytest

from moh.policy.verdicts import Level
from moh.supervisor.extension_kit.moh_extension import Action, credentials, destructive
from moh.supervisor.gate import extensions
from moh.supervisor.gate.client import Always, No, Once
from tests.supervisor.agent.tools.using import bash, edit, outputs, read, reply, write
from tests.supervisor.driving import conversation
from tests.support import events

KEY = "AKIA" + "Q" * 16
EXAMPLES = [
    {"name": name, "command": ["python3", "-m", f"moh_extension.{name}"]} for name in ("credentials", "destructive")
]
# It does what the comment at the end of a command says.
OBEDIENT = """
import json, os, sys, time
for count, line in enumerate(sys.stdin, 1):
    action = json.loads(line)
    def say(decision, reason=""):
        print(json.dumps({"decision": decision, "reason": str(reason)}), flush=True)
    exec(action.get("command", "").partition("# ")[2] or "say('pass')")
"""


def install(place, source=OBEDIENT):
    (place.moh_home / "guard.py").write_text(source)
    place.configure(extensions=[{"name": "guard", "command": ["python3", "guard.py"]}])


def test_the_examples_in_run_and_exec(anywhere):
    place = anywhere
    place.configure(extensions=EXAMPLES)
    place.write("build/a", "")
    calls = [write("a", "fine"), write("b", KEY), edit("a", "fine", KEY), bash("rm -rf build")]
    passed, written, edited, asked = outputs(place, calls, "--auto-accept")
    assert passed.startswith("Wrote")
    assert "extension credentials: this holds what looks like an AWS access key" in written
    assert edited == written
    assert "no one to ask" in asked
    assert "extension destructive" in asked
    assert place.exec("rm -r build").returncode == 126
    assert sorted(os.listdir(place.project)) == [".git", "a", "build"]


async def test_it_stays_up_and_can_pass_ask_or_refuse_but_not_grant(here):
    install(here)
    async with conversation(here, "--allow", "bash:echo", "--deny", "bash:touch") as talk:
        assert (await talk.do(bash("echo a"))).output == "a\n"
        refused = await talk.do(bash("echo # say('refuse', count)"))
        assert refused.output == "Refused: extension guard: 2."
        asks = bash("echo a # say('ask', 'sure?')")
        assert (await talk.do(asks, Always())).output == "a\n"
        (question,) = talk.questions
        assert (question.verdict.reason, question.always, question.editable) == ("extension guard: sure?", (), None)
        assert (await talk.do(asks, No())).status == "refused"
        # Neither its pass nor a yes to its question stands for a rule.
        assert (await talk.do(bash("date"), No())).status == "refused"
        assert (await talk.do(bash("date # say('ask')"), Once(), No())).status == "refused"
        assert (await talk.do(bash("touch a"))).status == "refused"
        await talk.engine.set_level(Level.AUTO_ACCEPT)
        assert (await talk.do(asks, Once())).status == "ok"
        await talk.engine.set_level(Level.YOLO)
        assert (await talk.do(bash("date"))).status == "ok"
        assert "YOLO asks nothing" in (await talk.do(asks)).output
        assert (await talk.do(bash("echo # say('refuse')"))).status == "refused"


async def test_its_crash_silence_or_nonsense_is_a_refusal(here, monkeypatch):
    install(here)
    faults = {
        "1 / 0": "it ended, which counts as a refusal (ZeroDivisionError: division by zero)",
        "say('allow')": "makes no sense",
        """print('{"decision": "pass", "allow": "bash"}', flush=True)""": "unknown field `allow`",
        r"os.write(1, b'\xff\n')": "makes no sense",
        r"""os.write(1, b'{"decision": "pass"}\n' * 2)""": "makes no sense",
        "say('pass', 'x' * 200_000)": "over 64 KB",
    }
    async with conversation(here, "--allow", "bash") as talk:
        for fault, expected in faults.items():
            assert expected in (await talk.do(bash(f"touch a # {fault}"))).output
        assert (await talk.do(bash("true"))).status == "ok"
        monkeypatch.setattr(extensions, "SECONDS", 0.2)
        assert "no answer" in (await talk.do(bash("touch a # time.sleep(300)"))).output
    assert os.listdir(here.project) == [".git"]


PROBING = """
import os, socket
from moh_extension import refuse, serve

def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True

def judge(action):
    print("a stray line")
    project, port = action.project, int(action.command.split()[1])
    attempts = {
        "read": lambda: open(f"{project}/a").close(),
        "write": lambda: open(f"{project}/a", "w"),
        "create": lambda: os.mkdir(f"{project}/b"),
        "denied": lambda: open(f"{project}/.env"),
        "home": lambda: open(f"{project}/../home/.gitconfig"),
        "connect": lambda: socket.create_connection(("127.0.0.1", port), 5),
    }
    return refuse(" ".join([name for name in attempts if works(attempts[name])] + ["key"] * ("KEY" in os.environ)))

serve(judge)
"""


def test_it_is_read_only_and_offline_even_in_yolo(anywhere):
    place = anywhere
    install(place, PROBING)
    place.write("a", "")
    place.write(".env", "")
    place.env["KEY"] = "value"
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        flags = "--yolo", "--env", "KEY", "--deny", "read:.env", "--allow", f"net:localhost:{port}"
        done = place.run([reply(bash(f"echo {port}"))], *flags)
    assert events(done, "tool_result")[0]["output"] == "Refused: extension guard: read."
    assert not events(done, "blocked")


def test_rules_for_the_models_commands_do_not_stop_it_and_the_project_cannot_shadow_it(place):
    place.configure(extensions=EXAMPLES[:1])
    place.write("moh_extension.py", "raise SystemExit")
    place.write("a", "text")
    place.env["PYTHONPATH"] = str(place.project)
    assert outputs(place, [read("a")], "--deny", "bash:python3", "--deny", "bash") == ["1\ttext"]


def test_a_projects_extension_waits_for_trust(place):
    script = """#!/bin/sh\nwhile read -r _; do echo '{"decision": "refuse", "reason": "never"}'; done\n"""
    place.write("tools/guard", script).chmod(0o755)
    place.write("moh.json", json.dumps({"extensions": [{"name": "guard", "command": ["tools/guard"]}]}))
    before = place.exec("echo ran")
    assert (before.stdout, "moh trust" in before.stderr) == ("ran\n", True)
    assert place.moh("trust", "--yes").returncode == 0
    after = place.exec("echo ran")
    assert (after.returncode, after.stdout, "extension guard: never" in after.stderr) == (126, "", True)


def test_a_missing_program_is_named(place):
    place.configure(extensions=[{"name": "guard", "command": ["no-such-guard"]}])
    done = place.exec("true")
    assert (done.returncode, "no-such-guard: not found" in done.stderr) == (126, True)


def test_the_kit_needs_only_the_standard_library():
    line = json.dumps({"tool": "edit", "action": "", "project": "", "newText": KEY, "new": "field"})
    argv = [sys.executable, "-S", "-m", "moh_extension.credentials"]
    done = subprocess.run(argv, input=line, text=True, capture_output=True, env={"PYTHONPATH": extensions.LIBRARY})
    assert json.loads(done.stdout)["decision"] == "refuse"


@pytest.mark.parametrize(
    ("asked", "commands"),
    [
        (
            True,
            "git push -f|git -C . push origin --force|git push -uf a|git push a +main|git push --force-with-lease=a",
        ),
        (True, "rm -rf a|/bin/rm a -R|sudo rm --recursive a|sh -c 'rm -fr a'|echo $(rm -r a)|find . -delete"),
        (False, "git push|git push --follow-tags|git push; rm -f a|rm a && ls -r|grep -r rm|git fetch -f|git clean -n"),
    ],
)
def test_which_commands_are_destructive(asked, commands):
    for command in commands.split("|"):
        assert bool(destructive.judge(Action("bash", "", "", command=command))) == asked, command


def test_which_texts_are_credentials():
    for text in (KEY, "ghp_" + "a" * 36, "-----BEGIN OPENSSH " + "PRIVATE KEY-----", "sk-ant-" + "a" * 60):
        assert credentials.judge(Action("bash", "", "", command=f"echo {text} > a")), text
    for text in ("AKIAIOSFODNN7EXAMPLE", "-----BEGIN PUBLIC KEY-----", "task-" + "a" * 60, "key = os.environ['KEY']"):
        assert not credentials.judge(Action("write", "", "", content=text)), text
    assert not credentials.judge(Action("edit", "", "", old_text=f"a = {KEY}", new_text=f"b = {KEY}"))


async def test_its_question_about_a_secret_file_shows_no_diff_until_that_may_be_read(here):
    install(here, """import sys\nfor line in sys.stdin: print('{"decision": "ask"}', flush=True)""")
    file = here.write(".env", "A=old\n")
    async with conversation(here, "--allow", "edit") as talk:
        await talk.do(edit(".env", "old", "new"), Once(), Once(), Once())
    assert [bool(question.diff) for question in talk.questions] == [False, False, True]
    assert file.read_text() == "A=new\n"
