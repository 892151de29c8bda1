"""One long conversation with the real engine and jails, in which a test plays the model and the person."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil


def redirect(to, status=302):
    return status, {"Location": to}, ""


class Conversation:
    def __init__(self, place, *flags):
        self.place, self.events = place, []
        place.hand_over()
        argv = [*place.machine.prefix, sys.executable, str(Path(__file__).with_name("attended.py")), *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(argv, cwd=place.project, env=place.env, text=True, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)

    def _say(self, value):
        print(json.dumps(value), file=self.process.stdin, flush=True)

    def call(self, tool, answers=(), seconds=None, **arguments):
        """An answer is a key, an edit, or a function that returns one. There must be one for each question."""
        answers, questions = list(answers), []
        self._say([tool, arguments, seconds])
        while (event := json.loads(self.process.stdout.readline()))["type"] != "tool_result":
            self.events.append(event)
            if event["type"] == "question":
                questions.append(SimpleNamespace(**event))
                answer = answers[len(questions) - 1] if len(questions) <= len(answers) else "n"
                self._say(answer() if callable(answer) else answer)
        assert len(questions) == len(answers), (questions, event)
        return SimpleNamespace(**event, questions=questions)

    def fetch(self, url, answers=(), **arguments):
        return self.call("fetch", answers, url=url, **arguments)

    def browse(self, action, answers=(), **arguments):
        return self.call("browser", answers, action=action, **arguments)

    def do(self, action, answers=(), **arguments):
        result = self.browse(action, answers, **arguments)
        assert result.status == "ok", result.output
        return result

    def open(self, url):
        """Returns a function from a piece of a snapshot's line to its ref."""
        self.do("navigate", url=url)
        tree = self.do("snapshot").output

        def ref(text):
            found = re.search(rf"{re.escape(text)}.*?\[ref=(\w+)\]", tree)
            assert found, tree
            return found[1]

        return ref

    def logged(self, kind):
        return [event["action"] for event in self.events if event["type"] == f"permission_{kind}"]

    def chromiums(self):
        return [each for each in psutil.Process(self.process.pid).children(True) if "chrom" in _name(each)]


def _name(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return ""
