"""What one turn can hold."""

import json
from functools import partial
from typing import NamedTuple

from PIL import Image

from scripts.benchmarks import conversations, projects
from scripts.benchmarks.harness import run
from scripts.benchmarks.model import ScriptedModel
from scripts.benchmarks.scale.clients import ALLOW, CLIENTS, END, succeeded
from tests.support import MOH, call

LINE = "src/package/module.py:120: a line of a build's output, 64 bytes\n"
COLOURED = "\x1b[1m\x1b[32m   Compiling\x1b[0m \x1b[36mpackage\x1b[0m v1.2.3 (/src/package)\n"
MARKDOWN = "Some **Markdown** and `code`.\n\n- An item\n\n```python\nx = f(1)\n```\n\n"


class Turn(NamedTuple):
    replies: list
    results: int  # How many calls must succeed.
    message: str = "go"
    allow: tuple = ALLOW
    says: str = ""  # What some result must hold.


def timed(place, turn):
    place.record(*turn.replies, {"text": END})

    def checked(client):
        ms = client(place, turn.message, allow=turn.allow)
        printed = "".join(result["output"] for result in succeeded(place, turn.results))
        assert turn.says in printed and "ran out after" not in printed, printed[-1000:]
        return ms

    return lambda: {name: checked(client) for name, client in CLIENTS.items()}


def together(*replies):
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
    return Turn([together(*(call("read", path=f"part{n}/file") for n in range(count)))], count)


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


def printing(place, line, megabytes):
    place.write("line", line)
    return f'yes "$(cat line)" | head -n {(megabytes << 20) // len(line)}'


def _output(line, place, megabytes):
    return Turn([call("bash", command=printing(place, line, megabytes))], 1)


def _changes(place, count):
    projects.plant(place, count)
    return Turn([call("bash", command="sed -i '1s/$/./' src/*/*/*")], 1)


def _subagents(place, count):
    tasks = [call("task", description="look", prompt=f"part {n}.") for n in range(count)]
    work = [*[call("bash", command="ls")] * 5, {"text": "Nothing."}]
    return Turn([together(*tasks), *({**r, "match": f"part {n}."} for n in range(count) for r in work)], 6 * count)


def _todo(place, count):
    items = [{"text": LINE, "status": "pending"}] * count
    return Turn([call("todo", items=items)] * 10, 10)


def _context(place, lines):
    place.write("file", f"{LINE * 300}needle\n" * 100)
    return Turn([call("grep", pattern="needle", context=lines)], 1)


def _reasoning(place, kilobytes):
    return Turn([{"reasoning": LINE * (kilobytes << 4), **call("bash", command="ls")}], 1)


def _programs(place, count):
    place.configure(sandbox={"auditPrograms": True})
    return Turn([call("bash", command=f"seq {count} | xargs -n 1 true")], 1)


def _secret_files(place, count):
    for n in range(count):
        place.write(f"service{n}/.env", f"TOKEN=value{n}\n")
    return Turn([call("bash", command="ls")] * 20, 20)


def _secrets(place, count):
    place.env |= {f"TOKEN{n}": f"tok-{n}-4f9a1c77e2b05d38" for n in range(count)}
    place.configure(secrets=[{"env": f"TOKEN{n}", "hosts": [f"host{n}.test"]} for n in range(count)])
    return _output(LINE, place, 2)


def _git_settings(place, count):
    with (place.home / ".gitconfig").open("a") as config:
        config.write("[alias]\n" + "".join(f"short{n} = status --short\n" for n in range(count)))
    return Turn([call("bash", command=f"git short{count - 1}")] * 20, 20)


# Each has its usual size.
_TURNS = {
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
    "a todo list of {:,} steps": (_todo, 5),
    "grep with {:,} lines of context": (_context, 10),
    "{:,} KB of reasoning": (_reasoning, 5),
    "{:,} audited programs": (_programs, 20),
    "{:,} secret files": (_secret_files, 10),
    "{:,} secrets": (_secrets, 3),
    "{:,} git settings": (_git_settings, 50),
}


def _turn(make, place, size):
    return timed(place, make(place, size))


def _streaming(place, kilobytes):
    # The interface shows the last paragraph at once, while it is still drawing the earlier ones.
    text = MARKDOWN * ((kilobytes << 10) // len(MARKDOWN)) + f"{END}\n\nThat is all.\n"

    def streamed():
        with ScriptedModel([], last=text) as model:
            model.serve_to(place)
            return {name: client(place, "go") for name, client in CLIENTS.items()}

    return streamed


def _answer(place, count):
    finding = {"type": "object", "required": ["why"], "properties": {"why": {"type": "string"}}}
    schema = {"type": "object", "properties": {"findings": {"type": "array", "items": finding}}}
    answer, output = {"findings": [{"why": LINE}] * count}, place.outside / "answer"
    place.record({"text": json.dumps(answer)})
    flags = "--output-schema", place.write("schema.json", json.dumps(schema)), "--output", output

    def answered():
        ms = run(place, MOH, "run", *flags, "--max-tokens", 10**6, "go").ms
        assert json.loads(output.read_text()) == answer
        return {"`moh run --output-schema`": ms}

    return answered


FEATURES = {what: (partial(_turn, make), size) for what, (make, size) in _TURNS.items()} | {
    "a streamed reply of {:,} KB": (_streaming, 5),
    "an answer of {:,} findings": (_answer, 100),
}
