"""Commands that bring back, re-save or change many protected files."""

from contextlib import closing

from scripts.benchmarks.harness import now, run
from scripts.benchmarks.scale.clients import ALLOW, END, TrustingEditor, answer, enter, started, succeeded
from scripts.benchmarks.scale.turns import LINE, Turn, timed
from tests.support import MOH, call

_FILES = ".claude/skills/*/SKILL.md .husky/*"


def _commit(place, count, version):
    for n in range(count // 2):
        place.write(f".claude/skills/s{n}/SKILL.md", f"{version} skill {n}\n{LINE * 20}")
        place.write(f".husky/hook{n}", f"{version} hook {n}\n{LINE * 20}")
    place.host(f"git add . && git commit -qm {version} && git tag {version}")


def _counting(version):
    return f'echo "found $(cat {_FILES} | grep -c ^{version})."'


def _unasked(place, command, says):
    turn = timed(place, Turn([call("bash", command=command)], 1, says=says))
    return lambda: (
        turn()
        | {
            "`moh exec`": run(place, MOH, "exec", *ALLOW, "--", command, says=says).ms,
            "no sandbox": run(place, "bash", "-c", command, says=says).ms,
        }
    )


def _checkout(place, count, commits=0):
    _commit(place, count, "old")
    for n in range(commits):
        _commit(place, count, f"between{n}")
    _commit(place, count, "new")
    command = f"git checkout -q old && {_counting('old')} && git checkout -q main && {_counting('new')}"
    return _unasked(place, command, f"found {count}.\nfound {count}.")


def _resaving_in_place(place, count):
    _commit(place, count, "old")
    command = f'for file in {_FILES}; do IFS= read -rd "" text < "$file"; printf %s "$text" > "$file"; done'
    return _unasked(place, f"{command} && {_counting('old')}", f"found {count}.")


def _resaving_by_rename(place, count):
    for n in range(count):
        place.write(f"service{n}/.vscode/settings.json", "{}\n")
    command = 'sed -i s/absent// */.vscode/settings.json && echo "found $(cat */.vscode/* | grep -cx {})."'
    return _unasked(place, command, f"found {count}.")


def _changing(place, count):
    """The command names the hooks' folder, so one yes opens it."""
    _commit(place, 2 * count, "old")
    place.record(call("bash", command="sed -i s/^old/new/ .husky/*", paths=[".husky"]), {"text": END})

    def changed(ms):
        succeeded(place, 1)
        assert place.host(f"{_counting('new')}; git checkout -q .") == f"found {count}.\n"
        return ms

    def through_interface():
        began = now()
        with started(place, *ALLOW) as terminal:
            enter(terminal, "go", "[n]")
            return now() - began + answer(terminal, "y", END)

    def through_acp():
        began = now()
        with closing(TrustingEditor(place, *ALLOW)) as editor:
            editor.new()
            assert editor.prompt("go", "once")["stopReason"] == "end_turn"
            return now() - began

    return lambda: {"the interface": changed(through_interface()), "`moh acp`": changed(through_acp())}


FEATURES = {
    "a checkout of {:,} protected files": (_checkout, 30),
    "a checkout of protected files across {:,} commits": (lambda place, count: _checkout(place, 10, count), 20),
    "{:,} protected files re-saved by renaming": (_resaving_by_rename, 30),
    "{:,} protected files re-saved in place": (_resaving_in_place, 30),
    "{:,} protected files changed after a yes": (_changing, 30),
}
