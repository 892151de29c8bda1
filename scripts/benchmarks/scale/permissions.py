"""Many saved rules, and long allow-lists in the system policy."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from moh.supervisor.settings.saved import SavedRules
from moh.worker.confine import kernel
from scripts.benchmarks.harness import now, run
from scripts.benchmarks.scale.clients import END, TrustingEditor, answer, enter, started, succeeded
from scripts.benchmarks.scale.turns import Turn, timed
from tests.support import MOH, call

_STEPS = 20
_CONNECT = """\
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname())
print("connected")
"""


def _store(place, count):
    store = SavedRules(str(place.moh_home / "state"), str(place.project))
    store.add([rule for n in range(count // 2) for rule in (f"bash:tool{n} build", f"write:generated{n}/**")])
    return store


def _under_saved_rules(place, count):
    _store(place, count).add(["bash:git status"])
    steps = [call("bash", command="git status"), call("write", path="generated0/file", content="text")] * (_STEPS // 2)
    turn = timed(place, Turn(steps, _STEPS, allow=()))
    place.write("generated0/file", "text")
    return lambda: turn() | {"`moh exec`": run(place, MOH, "exec", "--", "git status", says="main").ms}


def _saving(place, count):
    store, rule = _store(place, count), "bash:git status"
    place.record(call("bash", command="git status"), {"text": END})

    def with_key():
        with started(place) as terminal:
            return enter(terminal, "go", "[s]") + answer(terminal, "s", END)

    def through_acp():
        with closing(TrustingEditor(place)) as editor:
            editor.new()
            began = now()
            assert editor.prompt("go", "save")["stopReason"] == "end_turn"
            return now() - began

    def times():
        ms = {}
        for name, save in (("`s`", with_key), ("`moh acp`", through_acp)):
            ms[name] = save()
            succeeded(place, 1)
            ms["`moh rules`"] = run(place, MOH, "rules", says=rule).ms
            ms["`moh rules --forget`"] = run(place, MOH, "rules", "--forget", rule, says="Forgot").ms
            assert len(store.read()) == count
        return ms

    return times


def _under_policy(place, permissions, work):
    """Only a thread with a mount namespace of its own, and what it starts, sees the policy in /etc."""
    (folder := place.root / "etc/moh").mkdir(parents=True)
    (file := folder / "policy.json").write_text(json.dumps({"permissions": permissions}))
    folder.chmod(0o755)
    file.chmod(0o644)

    def in_namespace():
        kernel.unshare(kernel.CLONE_NEWNS)
        kernel.mount("none", "/", kernel.MS_REC | kernel.MS_PRIVATE)
        subprocess.run(["mount", "-t", "overlay", "-o", f"lowerdir={folder.parent}:/etc", "none", "/etc"], check=True)
        return work()

    def times():
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(in_namespace).result()

    return times


def _allow_list(place, deny, allow, command, says):
    turn = timed(place, Turn([call("bash", command=command)] * _STEPS, _STEPS, says=says))

    def times():
        return turn() | {
            "`moh exec`": run(place, MOH, "exec", "--allow=bash", "--", command, says=says).ms,
            "`moh rules`": run(place, MOH, "rules", says=f"except {allow[-1]}").ms,
        }

    return _under_policy(place, {"deny": deny, "allow": allow}, times)


def _hosts(place, count):
    place.write("connect.py", _CONNECT)
    allow = [f"net:host{n}.example.test:443" for n in range(count)]
    return _allow_list(place, ["net"], allow, "python3 -S connect.py", "connected")


def _commands(place, count):
    deny = [f"bash:tool{n}" for n in range(count - 1)] + ["bash:git"]
    return _allow_list(place, deny, [f"{rule} status" for rule in deny], "git status", "main")


def _programs(place, count):
    allow = [f"bash:tool{n}" for n in range(count - 1)] + ["bash:git status"]
    return _allow_list(place, ["bash"], allow, "git status", "main")


def _folders(tool, command, place, count):
    for n in range(count):
        place.write(f"data/public{n}/file", "public\n")
    place.write("data/private", "private\n")
    allow = [f"{tool}:data/public{n}/**" for n in range(count)]
    return _allow_list(place, [f"{tool}:data/**"], allow, command, "public")


def _folder_pairs(place, count):
    place.write("data0/public/file", "public\n")
    deny, allow = ([f"read:data{n}/{rest}" for n in range(count)] for rest in ("**", "public/**"))
    return _allow_list(place, deny, allow, "cat data0/public/file", "public")


FEATURES = {
    "steps under {:,} saved rules": (_under_saved_rules, 50),
    "one more than {:,} saved rules": (_saving, 50),
    "a system allow-list of {:,} hosts": (_hosts, 50),
    "a system allow-list of {:,} programs": (_programs, 50),
    "a system policy of {:,} denied programs, with an exception each": (_commands, 50),
    "a system policy of {:,} denied folders, with an exception each": (_folder_pairs, 20),
    "a system allow-list of {:,} folders to read": (partial(_folders, "read", "cat data/public1/file"), 20),
    "a system allow-list of {:,} folders to write": (
        partial(_folders, "write", "echo public | tee data/public1/file"),
        20,
    ),
}
