"""Each tool on something small and something large. A tool's time is the one in its result's event."""

import shutil
import sys
from functools import partial
from statistics import median

from scripts.benchmarks import projects
from scripts.benchmarks.agents import Moh
from scripts.benchmarks.harness import MECHANISMS, replay, run
from scripts.benchmarks.report import Row, times
from tests.support import MOH, call, events

LINE = "a line of text, which with its ending is sixty-four bytes long.\n"
ALLOW = "--allow=bash", "--allow=write"


def _tool_ms(place, replies, says, *flags, **options):
    results = events(replay(place, replies, *ALLOW, *flags, **options), "tool_result")
    right = [result["status"] == "ok" and says(result["output"]) for result in results]
    assert right == [True] * len(replies), str(results)[-1000:]
    return median(result["durationMs"] for result in results)


def _shell_ms(place, command, repeats, says=""):
    """Timed by the shell, so that the baseline does not pay for being started from Python."""
    loop = f"for _ in {{1..{repeats}}}; do a=${{EPOCHREALTIME/./}}; {command}; echo $((${{EPOCHREALTIME/./}} - a)) >&3"
    timings = place.root / "timings"
    run(place, "bash", "-ec", f"{loop}; done 3>{timings}", says=says)
    return median(map(int, timings.read_text().split())) / 1000


def _searches(bench, place, repeats):
    hits = -(-place.files // 1000)
    searches = {
        "grep": (call("grep", pattern=projects.RARE), f"rg --line-number {projects.RARE} ."),
        "glob": (call("glob", pattern="**/*.toml"), "rg --files --glob '*.toml' ."),
    }
    settings = {"": ((), True), ", a read deny, no namespaces": (["--deny=read:.env"], False)}
    for tool, (reply, ripgrep) in searches.items():
        ours = partial(_tool_ms, place, [reply] * repeats, lambda output: output.count(".toml") == hits)
        contenders = {name: partial(ours, *flags, namespaces=kind) for name, (flags, kind) in settings.items()}
        ms = bench.in_turns({"ripgrep": partial(_shell_ms, place, ripgrep, repeats, ".toml"), **contenders}, 3)
        for name in settings:
            yield Row(f"{tool}, {place.files:,} files{name}", ms[name], "ripgrep", ms["ripgrep"], times(1.5))


def _files(bench, label, size, repeats):
    place, lines = bench.place(), size // len(LINE)
    original = place.write("original", f"{LINE * lines}version 0\n")
    path = place.project / "file"

    def ours(replies, says, ends):
        shutil.copy(original, path)
        ms = _tool_ms(place, replies, lambda output: says in output)
        with path.open("rb") as file:
            file.seek(-len(ends), 2)
            assert file.read().decode() == ends
        return ms

    def theirs(command, says):
        shutil.copy(original, path)
        return _shell_ms(place, command, repeats, says)

    edits = [call("edit", path="file", oldText=f"version {n}", newText=f"version {n + 1}") for n in range(repeats)]
    cases = {
        "read the start of": ([call("read", path="file")] * repeats, LINE, "0\n", "head -n 2000 file", LINE),
        "read the last line of": (
            [call("read", path="file", offset=lines + 1)] * repeats,
            "version 0",
            "0\n",
            f"tail -n +{lines + 1} file",
            "version 0",
        ),
        "edit": (edits, "", f"version {repeats}\n", "sed -i s/version/Version/ file", ""),
    }
    for name, (replies, says, ends, command, prints) in cases.items():
        ms = bench.in_turns({"moh": partial(ours, replies, says, ends), "bare": partial(theirs, command, prints)}, 3)
        yield Row(f"{name} {label}", ms["moh"], f"`{command.split()[0]}`", ms["bare"])


def _output(bench, label, size):
    place, flood = bench.place(), f"yes '{LINE.strip()}' | head -c {size}"
    counted = f"{size}\n"

    def through_run():
        (result,) = events(done := replay(place, [call("bash", command=flood)], *ALLOW, weigh=True), "tool_result")
        assert result["output"].endswith(LINE) and ("dropped" in result["output"]) == (size > 1 << 20)
        return {"ms": result["durationMs"], "MB": done.largest_mb}

    ms = bench.in_turns(
        {
            "run": through_run,
            "idle": lambda: replay(place, [call("bash", command="true")], *ALLOW, weigh=True).largest_mb,
            "exec": partial(_shell_ms, place, f'{MOH} exec --allow=bash -- "{flood}" | wc -c', 1, counted),
            "pipe": partial(_shell_ms, place, f"{flood} | wc -c", 1, counted),
        },
        3,
        warm_up=False,
    )
    yield Row(f"{label} of output, the bash tool", ms["run"]["ms"], "a pipe", ms["pipe"])
    yield Row(f"{label} of output, largest process", ms["run"]["MB"], "no output", ms["idle"], unit="MB")
    yield Row(f"{label} of output, all of `moh exec`", ms["exec"], "a pipe", ms["pipe"])


def _steps(bench):
    extended = bench.place()
    extended.configure(extensions=[{"name": "keys", "command": [sys.executable, "-m", "moh_extension.credentials"]}])
    agents = {
        "plain": Moh(bench.place()),
        "under `bash:echo`": Moh(bench.place(), "--allow=bash:echo"),
        "under `inspect`": Moh(bench.place(), "--allow=inspect"),
        "under 1,000 rules": Moh(projects.with_1000_rules(bench.place())),
        "with an extension": Moh(extended),
    }
    ms = bench.in_turns({name: partial(agent.race, bench.size(50, 5)) for name, agent in agents.items()}, 3)
    plain = ms.pop("plain")
    for name, figures in ms.items():
        for measure in ("a step", "whole run"):
            target = times(1.2) if (measure, name) == ("a step", "under `inspect`") else None
            yield Row(f"{measure} {name}", figures[measure], "under `bash` alone", plain[measure], target)


def _grants(bench):
    place = bench.place()
    place.write("near", "to be read\n")
    (far := place.outside / "far").write_text("to be read\n")

    def read(path, namespaces):
        replies = [call("read", path=str(path))] * 3
        return _tool_ms(place, replies, lambda text: "to be read" in text, f"--allow=read:{far}", namespaces=namespaces)

    for mechanism, namespaces in MECHANISMS.items():
        ms = bench.in_turns({path: partial(read, path, namespaces) for path in (far, "near")}, 3, warm_up=False)
        yield Row(f"a one-time grant to read outside, {mechanism}", ms[far], "a read inside", ms["near"])


def measure(bench):
    yield from _searches(bench, projects.plant(bench.place(), 100), 9)
    yield from _searches(bench, bench.large, 1)
    yield from _files(bench, "a 4 KB file", 4 << 10, 9)
    megabytes = bench.size(100, 2)
    yield from _files(bench, f"a {megabytes} MB file", megabytes << 20, 1)
    yield from _output(bench, "4 KB", 4 << 10)
    yield from _output(bench, *bench.size(("1 GB", 1 << 30), ("16 MB", 16 << 20)))
    yield from _steps(bench)
    yield from _grants(bench)
