"""Consulting extensions: programs that see each action, and can pass it, question it or refuse it.

Each stays up in a jail of its own, read-only and offline. It cannot grant anything, and its crash,
silence or nonsense is a refusal.
"""

import os
import select
import shlex
from collections.abc import Mapping
from typing import Literal

import msgspec
import trio

from moh.policy.actions import Action, Browse, Connect, Fetch, FileAccess, PathFact, Publish, Shell
from moh.policy.verdicts import Decision, Verdict
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox.capture import Clip
from moh.supervisor.sandbox.channel import WorkerLost
from moh.supervisor.sandbox.jail import Lane
from moh.supervisor.sandbox.jails import Jails
from moh.supervisor.sandbox.step import Step
from moh.supervisor.settings.values import Extension
from moh.worker.protocol import RunShell

SECONDS = 10
MAX_ANSWER = 1 << 16
LIBRARY = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(__file__))), "extension_kit")


class _Answer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    decision: Literal["pass", "ask", "refuse"]
    reason: str = ""


def _as_json(action: Action, facts: Mapping[str, PathFact]) -> dict[str, object]:
    match action:
        case Shell():
            return {"tool": "bash", "command": action.text, "cwd": action.cwd}
        case FileAccess():
            return {"tool": action.tool, "path": facts[action.path].resolved}
        case Fetch():
            return {"tool": "fetch", "url": action.url}
        case Browse():
            return {"tool": "browser", "verb": action.verb, "url": action.url}
        case Connect():
            return {"tool": "net", "host": action.host, "port": action.port, "address": action.address}
        case Publish():
            return {"tool": "net", "host": "localhost", "port": action.port, "address": None}


class _Running:
    def __init__(self, lane: Lane, stdin: int, stdout: int, stderr: int) -> None:
        self._lane = lane
        self._stdin, self._stdout, self._stderr = map(trio.lowlevel.FdStream, (stdin, stdout, stderr))
        self.errors = Clip()

    async def exchange(self, line: bytes) -> _Answer:
        if select.select([self._stdout], [], [], 0)[0]:  # It would be taken for the answer to this action.
            raise ValueError("it ended, or wrote more than one answer")
        await self._stdin.send_all(line)
        answer = b""
        while not answer.endswith(b"\n"):
            if not (more := await self._stdout.receive_some()):
                raise ValueError("it ended")
            if len(answer := answer + more) > MAX_ANSWER:
                raise ValueError("its answer is too long")
        return msgspec.json.decode(answer, type=_Answer)

    async def read_errors(self) -> None:
        async with self._stderr:
            async for data in self._stderr:
                self.errors.add(data)

    async def close(self) -> None:
        await self._lane.close()
        self._stdin.close()
        self._stdout.close()


class Extensions:
    def __init__(self, extensions: tuple[Extension, ...], jails: Jails, nursery: trio.Nursery) -> None:
        self._extensions, self._jails, self._nursery = extensions, jails, nursery
        self._running: dict[Extension, _Running] = {}
        self._one_at_a_time = trio.Lock()

    async def consult(
        self, action: Action, facts: Mapping[str, PathFact], details: Mapping[str, object] | None
    ) -> list[Verdict]:
        """Their questions and refusals."""
        if not self._extensions:
            return []
        about = {
            **_as_json(action, facts),
            **(details or {}),
            "action": str(action),
            "project": self._jails.fence.project,
        }
        line = msgspec.json.encode(about) + b"\n"
        async with self._one_at_a_time:
            answers = [(extension.name, await self._ask(extension, line)) for extension in self._extensions]
        decisions = {"ask": Decision.ASK, "refuse": Decision.DENY}
        return [
            Verdict(decisions[answer.decision], None, f"extension {name}", f"extension {name}: {answer.reason}")
            for name, answer in answers
            if answer.decision != "pass"
        ]

    async def _ask(self, extension: Extension, line: bytes) -> _Answer:
        running = self._running.pop(extension, None)
        try:
            running = running or await self._start(extension)
            with trio.fail_after(SECONDS):
                answer = await running.exchange(line)
            self._running[extension] = running
            return answer
        except trio.TooSlowError:
            why = f"it gave no answer in {SECONDS} s"
        except (ValueError, msgspec.ValidationError, trio.BrokenResourceError, WorkerLost, Failure) as error:
            why = str(error) if isinstance(error, ValueError | msgspec.ValidationError | Failure) else "it ended"
        finally:
            if running and extension not in self._running:  # The next action gets a new one.
                await running.close()
        last_words = running.errors.text().strip().rpartition("\n")[2][:300] if running else ""
        return _Answer("refuse", f"it failed, which counts as a refusal ({why}) {last_words}".strip())

    async def _start(self, extension: Extension) -> _Running:
        # It starts in `/`, so that no file of the project is imported by accident. The files it names are let in.
        paths = [os.path.join(extension.folder, os.path.expanduser(word)) for word in extension.command]
        named = {
            word: os.path.realpath(path)
            for index, (word, path) in enumerate(zip(extension.command, paths, strict=True))
            if os.path.isfile(path) and (index or "/" in word)
        }
        jail = await self._jails.start_apart([self._jails.fence.project, LIBRARY, *named.values()], online=False)
        (their_in, our_in), (our_out, their_out), (our_errors, their_errors) = os.pipe(), os.pipe(), os.pipe()
        lane = await jail.lane(Step(None), (their_in, their_out, their_errors))
        running = _Running(lane, our_in, our_out, our_errors)
        self._nursery.start_soon(running.read_errors)
        argv = [paths[0] if extension.command[0] in named else extension.command[0]]
        argv += [named.get(word, word) for word in extension.command[1:]]
        await lane.send(RunShell(f"PYTHONPATH={shlex.quote(LIBRARY)} exec {shlex.join(argv)}"))
        return running

    async def close(self) -> None:
        while self._running:
            await self._running.popitem()[1].close()
