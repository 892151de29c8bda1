"""Consulting extensions: programs that see each action, and can pass it, question it or refuse it.

Each stays up in a jail of its own, read-only and offline. It cannot grant anything, and its crash,
silence or nonsense is a refusal.
"""

import os
import shlex
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Literal

import msgspec
import trio

from moh.policy.actions import Action, Browse, Connect, Fetch, FileAccess, McpCall, PathFact, Publish, ShellCommand
from moh.policy.verdicts import Decision, Verdict
from moh.supervisor.conversations.truncation import HeadAndTail
from moh.supervisor.errors import Failure
from moh.supervisor.gate.clearance import Clearance, Executor, Isolation, Issuer
from moh.supervisor.gate.step import Step
from moh.supervisor.settings.values import Extension
from moh.worker.protocol.steps import RunShell

SECONDS = 10
MAX_ANSWER = 1 << 16
_MAX_QUOTED = 300
LIBRARY = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(__file__))), "extension_kit")


class _Answer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    decision: Literal["pass", "ask", "refuse"]
    reason: str = "it gave no reason"


def _as_json(action: Action, facts: Mapping[str, PathFact]) -> dict[str, object]:
    match action:
        case ShellCommand():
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
        case McpCall():
            return {"tool": "mcp", "server": action.server, "name": action.tool}


class _Fault(Exception):
    """How an extension failed."""


class _ExtensionProcess:
    def __init__(self, stop: Callable[[], Awaitable[None]], stdin: int, stdout: int, stderr: int) -> None:
        self._stop = stop
        self._stdin, self._stdout, self._stderr = map(trio.lowlevel.FdStream, (stdin, stdout, stderr))
        self._errors, self._errors_ended = HeadAndTail(), trio.Event()

    async def exchange(self, line: bytes) -> _Answer:
        try:
            with trio.fail_after(SECONDS):
                with suppress(BlockingIOError):  # Anything that is already there would pass for the answer.
                    raise _Fault("it wrote out of turn" if os.read(self._stdout.fileno(), 1) else "it ended")
                await self._stdin.send_all(line)
                return msgspec.json.decode(await self._line(), type=_Answer)
        except trio.TooSlowError:
            raise _Fault(f"it gave no answer in {SECONDS} s") from None
        except trio.BrokenResourceError:
            raise _Fault("it ended") from None
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise _Fault(f"its answer makes no sense: {str(error)[:_MAX_QUOTED]}") from None

    async def _line(self) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            if not (more := await self._stdout.receive_some()):
                raise _Fault("it ended")
            if len(line := line + more) > MAX_ANSWER:
                raise _Fault(f"its answer is over {MAX_ANSWER >> 10} KB")
        return line

    async def read_errors(self) -> None:
        async with self._stderr:
            async for data in self._stderr:
                self._errors.add(data)
        self._errors_ended.set()

    async def close(self) -> None:
        self._stdin.close()
        self._stdout.close()
        await self._stop()

    async def last_error(self) -> str:
        """The last line on its stderr. Call `close` first."""
        with trio.move_on_after(1):
            await self._errors_ended.wait()
        return self._errors.take().decode(errors="replace").strip().rpartition("\n")[2][:_MAX_QUOTED]


def _argv(extension: Extension) -> tuple[list[str], list[str]]:
    """Returns its command, with the paths of files made absolute, and the list of those files."""
    argv, files = [], []
    for index, word in enumerate(extension.command):
        path = os.path.join(extension.folder, os.path.expanduser(word))
        if not os.path.isfile(path) or (index == 0 and "/" not in word):
            argv.append(word)
            continue
        files.append(os.path.realpath(path))
        # The program keeps its links, as a virtual environment's python finds its packages by them.
        argv.append(path if index == 0 else files[-1])
    return argv, files


class Extensions:
    def __init__(
        self, extensions: tuple[Extension, ...], project: str, issuer: Issuer, executor: Executor, nursery: trio.Nursery
    ) -> None:
        self._extensions, self._project = extensions, project
        self._issuer, self._executor, self._nursery = issuer, executor, nursery
        self._running: dict[Extension, _ExtensionProcess] = {}
        self._one_at_a_time = trio.Lock()

    def __len__(self) -> int:
        return len(self._extensions)

    async def consult(
        self, action: Action, facts: Mapping[str, PathFact], details: Mapping[str, object] | None
    ) -> list[Verdict]:
        """Returns a verdict for each extension that questions or refuses the action."""
        if not self._extensions:
            return []
        about = {
            **_as_json(action, facts),
            **(details or {}),
            "action": str(action),
            "project": self._project,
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
            answer = await running.exchange(line)
            self._running[extension] = running
            return answer
        except (_Fault, Failure) as fault:
            why = f"{fault}, which counts as a refusal"
        finally:
            if running and extension not in self._running:  # The next action gets a new one.
                await running.close()
        last_error = await running.last_error() if running else ""
        return _Answer("refuse", f"{why} ({last_error})" if last_error else why)

    async def _start(self, extension: Extension) -> _ExtensionProcess:
        """The person's settings name the command, so it is cleared without a verdict."""
        argv, files = _argv(extension)
        path = f"PATH={shlex.quote(extension.path)} " if extension.path else ""
        request = RunShell(f"{path}PYTHONPATH={shlex.quote(LIBRARY)} exec {shlex.join(argv)}")
        isolation = Isolation((self._project, LIBRARY, *files), online=False)
        clearance = self._issuer.issue(Clearance(Step(None, quiet=True), request, isolation=isolation))
        (their_in, our_in), (our_out, their_out), (our_errors, their_errors) = os.pipe(), os.pipe(), os.pipe()
        try:
            stop = await self._executor.start_daemon(clearance, (their_in, their_out, their_errors))
        except BaseException:
            for fd in (their_in, our_in, our_out, their_out, our_errors, their_errors):
                os.close(fd)
            raise
        running = _ExtensionProcess(stop, our_in, our_out, our_errors)
        self._nursery.start_soon(running.read_errors)
        return running

    async def close(self) -> None:
        while self._running:
            await self._running.popitem()[1].close()
