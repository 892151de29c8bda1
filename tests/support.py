"""Running the real `moh` in a scratch project."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

MOH = str(Path(sys.executable).with_name("moh"))
GITCONFIG = "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"


def call(tool, **arguments):
    """A recorded reply that calls one tool."""
    return {"calls": [{"name": tool, "arguments": arguments}]}


def events(done, kind=None):
    """The events that a finished `moh run` printed."""
    parsed = [json.loads(line) for line in done.stdout.split("\n") if line]
    return [event for event in parsed if kind in (None, event["type"])]


def eventually(check):
    """Waits until `check` gives something true, and returns that."""
    deadline = time.monotonic() + 30
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def before_hash(printed):
    """What a run printed before its last line, which must give the log's last hash."""
    found = re.fullmatch(r"(|.*\n)moh: last hash [0-9a-f]{64}\r?\n", printed, re.DOTALL)
    assert found, printed
    return found[1]


class Machine(NamedTuple):
    """What tests/machine.py stands in for."""

    user: int | None = None
    refuse: str | None = None
    abi: int | None = None

    def __str__(self):
        return "-".join(filter(None, ("user" if self.user else "root", self.refuse, self.abi and f"abi{self.abi}")))

    @property
    def prefix(self):
        flags = [f"--{name}={value}" for name, value in (("user", self.user), ("refuse", self.refuse)) if value]
        return [sys.executable, str(Path(__file__).with_name("machine.py")), *flags, "--"] if flags else []


THIS_MACHINE = Machine()


class Place:
    """A git project, a home, moh's own folder and a folder outside them all."""

    def __init__(self, root, machine=THIS_MACHINE):
        self.root, self.machine = root, machine
        self.namespaces = not machine.refuse
        self.project, self.home, self.moh_home, self.outside = (
            root / name for name in ("project", "home", "moh", "outside")
        )
        for folder in (self.project, self.home, self.moh_home, self.outside):
            folder.mkdir()
        (self.home / ".gitconfig").write_text(GITCONFIG)
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "MOH_HOME": str(self.moh_home),
        }
        if machine.abi:
            self.env["MOH_LANDLOCK_ABI"] = str(machine.abi)
        self.config = {}
        self.host("git init -q")

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def configure(self, **config):
        """Adds keys to the user's config.json."""
        self.config.update(config)
        (self.moh_home / "config.json").write_text(json.dumps(self.config))

    def argv(self, *args):
        self.hand_over()
        return [*self.machine.prefix, MOH, *map(str, args)]

    def hand_over(self):
        """Gives the machine's user all that the test has made so far."""
        if user := self.machine.user:
            subprocess.run(["chown", "-Rfh", f"{user}:{user}", self.root], check=False)

    def _run(self, argv, **options):
        options = {"cwd": self.project, "env": self.env, "timeout": 60, "text": True, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(argv, capture_output=True, **options)

    def host(self, script):
        """Runs shell text in the project with no sandbox, and returns what it printed."""
        self.hand_over()
        user = self.machine.user
        done = self._run(["bash", "-ec", script], user=user, group=user)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def powerless(self, script):
        """Runs shell text on this kind of machine with no sandbox, and with no capability, as inside."""
        self.hand_over()
        is_root = not (self.machine.user or os.geteuid())
        dropping = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if is_root else []
        return self._run([*self.machine.prefix, *dropping, "bash", "-c", script], timeout=None)

    def moh(self, *args, **options):
        return self._run(self.argv(*args), **options)

    def altered(self, removal, *args):
        """Runs moh with one of the changes in tests/removals.py."""
        self.hand_over()
        script = str(Path(__file__).with_name("removals.py"))
        return self._run([*self.machine.prefix, sys.executable, script, removal, *args], timeout=120)

    def exec(self, command, *flags, **options):
        return self.moh("exec", "--allow", "bash", *flags, "--", command, **options)

    def record(self, *replies):
        """Makes these recorded replies, and then a closing one, the model."""
        recording = self.root / "replies.jsonl"
        recording.write_text("".join(json.dumps(reply) + "\n" for reply in (*replies, {"text": "done"})))
        self.configure(
            provider="recorded/replies",
            endpoints=[{"name": "recorded", "type": "replay", "baseUrl": os.fspath(recording)}],
        )

    def run(self, replies, *flags, **options):
        self.record(*replies)
        return self.moh("run", *flags, "go", **options)
