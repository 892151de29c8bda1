"""Features at a usual size and at ten times that, through each interface that reaches them.

A time runs from starting moh to its answer. No time should grow faster than the size.
"""

import json
import os
import shutil
import sys
from contextlib import closing
from functools import partial
from typing import NamedTuple

from PIL import Image

from moh.supervisor.conversations.events import Done
from scripts.benchmarks import conversations, interface, projects
from scripts.benchmarks.harness import now, run
from scripts.benchmarks.model import ScriptedModel
from scripts.benchmarks.report import Row, times
from tests.supervisor.clients.acp.editor import Editor
from tests.supervisor.clients.interface.terminal import ENTER, Terminal, paste
from tests.supervisor.conversations.samples import save
from tests.supervisor.mcp import small_server
from tests.support import MOH, call

ALLOW = "--allow=bash", "--allow=write", "--allow=mcp"
KEY = {"ANTHROPIC_API_KEY": "sk-ant-Zq81mPw04LxT7vBn52Ks"}  # So that all output is searched for one.
LINE = "src/package/module.py:120: a line of a build's output, 64 bytes\n"
COLOURED = "\x1b[1m\x1b[32m   Compiling\x1b[0m \x1b[36mpackage\x1b[0m v1.2.3 (/src/package)\n"
MARKDOWN = "Some **Markdown** and `code`.\n\n- An item\n\n```python\nx = f(1)\n```\n\n"
END = "Finis."


class Turn(NamedTuple):
    replies: list
    results: int  # How many calls must succeed.
    message: str = "go"


def _together(*replies):
    return {"calls": [reply["calls"][0] for reply in replies]}


def _skills(place, count):
    for n in range(count):
        place.write(f".agents/skills/s{n}/SKILL.md", f"---\nname: s{n}\ndescription: {LINE * 3!r}\n---\n{LINE * 100}")
    return Turn([], 1, "/s0 go")


def _mentions(place, count):
    names = [place.write(f"file{n}.py", conversations.SOURCE[:20_000]).name for n in range(count)]
    return Turn([], count, " ".join(f"@{name}" for name in names) + " go")


def _instructions(place, count):
    for n in range(count):
        place.write(f"part{n}/AGENTS.md", LINE * 10)
        place.write(f"part{n}/file", LINE)
    return Turn([_together(*(call("read", path=f"part{n}/file") for n in range(count)))], count)


def _image(suffix, place, megapixels):
    side = int((megapixels * 1e6) ** 0.5)
    channels = [Image.effect_noise((side // 8, side // 8), 60).resize((side, side)) for _ in "RGB"]
    Image.merge("RGB", channels).save(place.project / f"image.{suffix}", compress_level=1)
    return Turn([call("read", path=f"image.{suffix}")], 1)


def _edit(place, count):
    place.write("file", "".join(f"value{n} = 0\n{LINE * 100}" for n in range(count)))
    there = [{"oldText": f"value{n} = 0", "newText": f"value{n} = 1"} for n in range(count)]
    back = call("edit", path="file", oldText=" = 1", newText=" = 0", replaceAll=True)
    return Turn([call("edit", path="file", edits=there), back], 2)


def _printing(place, line, megabytes):
    place.write("line", line)
    return f'yes "$(cat line)" | head -n {(megabytes << 20) // len(line)}'


def _output(line, place, megabytes):
    return Turn([call("bash", command=_printing(place, line, megabytes))], 1)


def _changes(place, count):
    projects.plant(place, count)
    return Turn([call("bash", command="sed -i '1s/$/./' src/*/*/*")], 1)


def _subagents(place, count):
    tasks = [call("task", description="look", prompt=f"part {n}.") for n in range(count)]
    work = [*[call("bash", command="ls")] * 5, {"text": "Nothing."}]
    return Turn([_together(*tasks), *({**r, "match": f"part {n}."} for n in range(count) for r in work)], 6 * count)


def _server(place, tools):
    server = shutil.copy(small_server.__file__, place.outside)
    place.configure(mcpServers={"s": {"command": sys.executable, "args": [server], "env": {"EXTRA": str(tools)}}})


def _mcp_tools(place, count):
    _server(place, count)
    return Turn([call("s__echo", text="hi")] * 20, 20)


def _mcp_result(place, megabytes):
    _server(place, 0)
    return Turn([call("s__read", path=str(place.write("file", LINE * (megabytes << 14))))], 1)


# Each has its usual size.
TURNS = {
    "{:,} skills": (_skills, 20),
    "{:,} mentions": (_mentions, 2),
    "{:,} nested AGENTS.md": (_instructions, 10),
    "a JPEG of {:,} megapixels": (partial(_image, "jpg"), 2),
    "a PNG of {:,} megapixels": (partial(_image, "png"), 1),
    "an edit of {:,} places": (_edit, 10),
    "{:,} MB of output": (partial(_output, LINE), 2),
    "{:,} MB of coloured output": (partial(_output, COLOURED), 2),
    "a step that changes {:,} files": (_changes, 100),
    "{:,} subagents": (_subagents, 3),
    "{:,} MCP tools": (_mcp_tools, 50),
    "an MCP result of {:,} MB": (_mcp_result, 1),
}


class _TrustingEditor(Editor):
    def read(self):
        """Without the check against the schema, which takes longer than what is measured."""
        message = json.loads(self.process.stdout.readline())
        self.received.append(message)
        if "method" not in message:
            self._answers[message["id"]] = message["result"]
        return message


def _through_run(place, message):
    return run(place, MOH, "run", *ALLOW, message, says=END).ms


def _through_acp(place, message):
    began = now()
    with closing(_TrustingEditor(place, *ALLOW)) as editor:
        editor.new()
        assert editor.prompt(message)["stopReason"] == "end_turn"
        return now() - began


def _through_interface(place, message):
    began = now()
    with closing(Terminal(place, place.argv(*ALLOW))) as terminal:
        interface.wait_for(terminal, "Normal")
        terminal.send(paste(message) + ENTER)
        interface.wait_for(terminal, END)
        return now() - began


CLIENTS = {"`moh run`": _through_run, "the interface": _through_interface, "`moh acp`": _through_acp}


def _latest_log(place):
    return max((place.moh_home / "state").rglob("*.jsonl"), key=os.path.getmtime)


def _turn(make, place, size):
    turn = make(place, size)
    place.record(*turn.replies, {"text": END})

    def checked(client):
        ms = client(place, turn.message)
        logged = map(json.loads, _latest_log(place).read_text().splitlines())
        results = [event for event in logged if event["type"] == "tool_result"]
        assert [result["status"] for result in results] == ["ok"] * turn.results, str(results)[-1000:]
        return ms

    return lambda: {name: checked(client) for name, client in CLIENTS.items()}


def _streaming(place, kilobytes):
    # The interface shows the last paragraph at once, while it is still drawing the earlier ones.
    text = MARKDOWN * ((kilobytes << 10) // len(MARKDOWN)) + f"{END}\n\nThat is all.\n"

    def streamed():
        with ScriptedModel([], last=text) as model:
            model.serve_to(place)
            return {name: client(place, "go") for name, client in CLIENTS.items()}

    return streamed


def _commands(place, says):
    """`says` has what each command must print."""
    return {f"`moh {words}`": run(place, MOH, *words.split(), says=text).ms for words, text in says.items()}


def _going_back(place, count):
    projects.plant(place, count).record()
    run(place, MOH, "exec", "--auto-accept", "--", "sed -i 1d src/*/*/*")
    last = f"file{count - 1}.py"
    return partial(_commands, place, {"diff": last, "diff --stat": last, "undo": "", "redo": ""})


def _many_turns(place, count):
    projects.plant(place, 10).record(*[call("bash", command="sed -i '1s/$/./' src/*/*/*"), {"text": END}] * count)
    with closing(_TrustingEditor(place, *ALLOW)) as editor:
        editor.new()
        for _ in range(count):
            editor.prompt("go")
    return partial(_commands, place, {"diff": "file9.py", "undo --all": "", "redo": ""})


def _logs(place, count):
    events, jobs = [*conversations.conversation(50), Done()], place.project / "jobs"
    jobs.mkdir()
    for n in range(count):
        log = save(place.moh_home / "state", *events, project=place.project)
        shutil.copy(log.path, jobs / f"job{n}.log")
    calls = f"{50 * count:,}"
    says = {"sessions": log.id, "sessions --json": log.id, "clean": str(place.project), "usage": calls}
    says |= {"usage --from jobs": calls, "audit": log.id, "audit --from jobs": log.id}
    verified = "audit --verify", "audit --verify --from jobs", "audit --verify --from jobs --days 1"
    return partial(_commands, place, says | dict.fromkeys(verified, f"{count} intact"))


def _loading(place, steps):
    place.record()
    log = save(place.moh_home / "state", *conversations.conversation(steps), project=place.project)

    def through_acp():
        began = now()
        with closing(_TrustingEditor(place)) as editor:
            editor.call("session/load", sessionId=log.id, cwd=str(place.project), mcpServers=[])
            assert len(editor.received) > steps
            return now() - began

    return lambda: {"`moh acp`": through_acp(), "`moh sessions ID`": run(place, MOH, "sessions", log.id, says="ls").ms}


def _rules(place, count):
    allow = [rule for n in range(count // 4) for rule in (f"bash:tool{n} build", f"write:generated{n}/**")]
    deny = [rule for n in range(count // 4) for rule in (f"bash:tool{n} publish", f"read:private{n}/**")]
    place.configure(permissions={"allow": allow, "deny": deny})
    return lambda: {
        "`moh check`": run(place, MOH, "check", "bash:tool0 build && tool1 build", says="allow").ms,
        "`moh exec`": run(place, MOH, "exec", "--allow=bash", "--", "cat .git/HEAD", says="main").ms,
    }


def _passing_output(line, place, megabytes):
    command = f"{_printing(place, line, megabytes)}; echo {END}"

    def on_terminal(argv):
        began = now()
        with closing(Terminal(place, argv, env=KEY)) as terminal:
            interface.wait_for(terminal, END)
            return now() - began

    commands = {
        "`moh wrap`": place.argv("wrap", "--", "sh", "-c", command),
        "`moh exec` on a terminal": place.argv("exec", *ALLOW, "--", command),
        "no sandbox": ["sh", "-c", command],
    }
    return lambda: {name: on_terminal(argv) for name, argv in commands.items()}


FEATURES = {what: (partial(_turn, make), size) for what, (make, size) in TURNS.items()} | {
    "a streamed reply of {:,} KB": (_streaming, 5),
    "a turn that changed {:,} files": (_going_back, 100),
    "{:,} turns with changes": (_many_turns, 10),
    "{:,} logs": (_logs, 20),
    "loading {:,} steps": (_loading, 200),
    "{:,} rules": (_rules, 100),
    "{:,} MB passed on": (partial(_passing_output, LINE), 1),
    "{:,} MB passed on in colour": (partial(_passing_output, COLOURED), 1),
}


def measure(bench):
    for what, (prepare, usual) in FEATURES.items():
        large = usual * bench.size(10, 2)
        contenders = {}
        for size in (usual, large):
            place = bench.place()
            place.env |= KEY
            contenders[size] = prepare(place, size)
        ms = bench.in_turns(contenders, 2, warm_up=False)
        for name, figure in ms[large].items():
            yield Row(f"{what.format(large)}: {name}", figure, f"with {usual:,}", ms[usual][name], times(10))
