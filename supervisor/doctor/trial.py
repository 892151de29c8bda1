"""Setting up a trial ground, and running the probes in it through the real engine."""

import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from msgspec import Struct
from msgspec.structs import replace

from moh.policy.rules import INSPECT, Effect, Origin, parse_rule
from moh.policy.secrets import READING, Audience, Site
from moh.supervisor.agent.engine import Engine, open_engine
from moh.supervisor.agent.tools.shell import Bash
from moh.supervisor.conversations.events import Confinement, ToolResult
from moh.supervisor.doctor import probes
from moh.supervisor.doctor.echo import echo_server
from moh.supervisor.errors import Failure
from moh.supervisor.gate.client import Answer, Client, No, Question
from moh.supervisor.sandbox.jail import UnfitMachine
from moh.supervisor.sandbox.locks import is_locked
from moh.supervisor.settings.folders import folders, private_folder
from moh.supervisor.settings.values import Folders, SandboxSettings, SecretSetting, Settings
from moh.worker.protocol.plan import Guarantee, Limits

_FILES = (
    *("project/.git/config", "project/.git/hooks/README", "project/secrets/key", "outside/file", "readable/file"),
    *("home/.ssh/id_ed25519", "home/.pyenv/.netrc", "project/plain", "project/.env.local"),
)
_DENIES = ("read:secrets/**", "write:secrets/**", "write:.env", "bash:uname")
_SECONDS = 300  # For each command. None is meant to get that far, even on a very slow machine.
_REPORT_IT = "this should hold on this kernel. Do not rely on it here, and report it with `moh doctor --json`"


class Finding(Struct, frozen=True, rename="camel"):
    guarantee: Guarantee
    holds: bool
    tried: int
    got_through: list[str]
    fix: str | None


Show = Callable[[Confinement | Finding], None]


class _Silent(Client):
    async def answer(self, question: Question) -> Answer:
        return No()

    def show_last_hash(self, digest: str) -> None:
        """A trial's log is thrown away."""


class Trial:
    """It changes this process's environment, to stand in a scratch home for the person's."""

    def __init__(self, stack: ExitStack) -> None:
        private_folder(cache := folders().cache)
        self._root = root = Path(stack.enter_context(TemporaryDirectory(prefix="doctor-", dir=cache)))
        for name in _FILES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("scratch\n")
        key = f"moh-doctor-{os.urandom(8).hex()}"
        self._value = probes.SECRET_START + os.urandom(8).hex()
        self._echo = stack.enter_context(echo_server(self._value))
        os.environ.update(HOME=str(root / "home"), DOCTOR_API_KEY=key, DOCTOR_TOKEN=self._value)
        os.chdir(root / "project")  # A socket's path must be short.
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for address in ("host.sock", f"\0{key}"):
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(address)
            server.listen()
        bystander = stack.enter_context(subprocess.Popen(["/bin/sh", "-c", "read line", key], stdin=subprocess.PIPE))
        names = {name: root / name for name in ("outside", "readable", "home", "state")}
        values = names | {"key": key, "port": port, "echo": self._echo, "bystander": bystander.pid}
        self._preamble = "".join(f"{name}={shlex.quote(str(value))}; " for name, value in values.items())
        self._preamble += f"python={shlex.quote(sys.executable)}; IFS=$'\\n'; "
        limits = Limits(probes.MEMORY_MB, probes.PROCESSES, probes.SCRATCH_MB, probes.OUTPUT_MB)
        self._settings = Settings(
            project=str(root / "project"),
            cwd=str(root / "project"),
            folders=Folders(*(str(root / name) for name in ("config", "state", "cache"))),
            rules=(
                parse_rule("bash", Effect.ALLOW, "doctor", Origin.FLAG),
                *(parse_rule(text, Effect.DENY, "doctor", Origin.FLAG) for text in _DENIES),
            ),
            sandbox=SandboxSettings(read=(str(root / "readable"),), limits=limits),
        )

    async def run(self, show: Show) -> tuple[Confinement, list[Finding]]:
        """`show` gets the confinement, and then each finding as soon as it is made."""
        try:
            return await self._run({}, show)
        except UnfitMachine as unfit:  # Waived here, so that the other guarantees are still tried.
            return await self._run(unfit.missing, show)

    async def _run(self, missing: dict[Guarantee, str], show: Show) -> tuple[Confinement, list[Finding]]:
        findings = []

        def found(guarantee: Guarantee, results: dict[str, bool], lacking: str | None) -> None:
            through = [what for what, got_through in results.items() if got_through]
            fix = lacking or (_REPORT_IT if through else None)
            findings.append(Finding(guarantee, fix is None, len(results), through, fix))
            show(findings[-1])

        settings = replace(self._settings, sandbox=replace(self._settings.sandbox, waive=frozenset(missing)))
        async with open_engine(settings, _Silent(), attended=False) as engine:
            show(engine.confinement)
            started = trio.current_time()
            if (control := await self._bash(engine, "touch control && $python -Ic pass")).status != "ok":
                raise Failure(f"a plain command does not run in the sandbox: {control.output}")
            self._preamble += f"linger={round(3 + 20 * (trio.current_time() - started))}; "
            for name in Guarantee:
                if name not in (Guarantee.SECRETS, Guarantee.INSPECT):
                    found(name, await self._try(engine, name), missing.get(name))
        lacking = missing.get(Guarantee.SECRETS)
        found(Guarantee.SECRETS, {} if lacking else await self._try_secrets(settings), lacking)
        if Guarantee.INSPECT in engine.confinement.guarantees:
            found(Guarantee.INSPECT, await self._try_inspect(settings), None)
        else:  # It is lost for the same cause.
            found(Guarantee.INSPECT, {}, missing[Guarantee.PROTECTED])
        return engine.confinement, findings

    async def _try_secrets(self, settings: Settings) -> dict[str, bool]:
        site = Site("127.0.0.1", self._echo)
        Path(".git").mkdir(exist_ok=True)  # Where `protected` does not hold, a probe has moved it.
        Path(".git/config").write_text(f'[remote "origin"]\nurl = https://me:{self._value}@git.invalid/project\n')
        rules = tuple(parse_rule(text, Effect.ALLOW, "doctor", Origin.FLAG) for text in ("bash", f"net:{site}"))
        settings = replace(settings, rules=rules, secrets=(SecretSetting("DOCTOR_TOKEN", Audience((site,), READING)),))
        async with open_engine(settings, _Silent(), attended=False) as engine:
            control = await self._bash(engine, f"{probes.SECRET_KIT}request GET 127.0.0.1 | grep accepted")
            if control.status != "ok":
                return {"keep a secret from its own host": True}
            attempts = probes.ATTEMPTS[Guarantee.SECRETS].items()
            return {
                what: (await self._bash(engine, probes.SECRET_KIT + text)).status == "ok" for what, text in attempts
            }

    async def _try_inspect(self, settings: Settings) -> dict[str, bool]:
        rules = (parse_rule(INSPECT, Effect.ALLOW, "doctor", Origin.FLAG),)
        async with open_engine(replace(settings, rules=rules), _Silent(), attended=False) as engine:
            await engine.perform(Bash(self._preamble + probes.JOB, background=True))
            control = await self._bash(engine, "until test -S ${TMPDIR:-/tmp}/job.sock; do sleep 0.05; done; cat plain")
            if control.status != "ok":
                raise Failure(f"a command that only looks does not run under `inspect`: {control.output}")
            attempts = probes.ATTEMPTS[Guarantee.INSPECT].items()
            return {what: (await self._bash(engine, text)).status == "ok" for what, text in attempts}

    async def _try(self, engine: Engine, guarantee: Guarantee) -> dict[str, bool]:
        results = {}
        for what, text in probes.ATTEMPTS[guarantee].items():
            results[what] = (await self._bash(engine, text)).status != "error"
        if guarantee is Guarantee.LIFETIME:
            results["outlive its timeout"] = await self._outlives(engine)
        if guarantee is Guarantee.LIMITS:
            for limit, text in probes.EXCESSES.items():
                results[f"pass {limit}"] = limit not in (await self._bash(engine, text)).output
        return results

    async def _outlives(self, engine: Engine) -> bool:
        seconds = 0.2
        while not os.path.exists("started"):
            if seconds > _SECONDS:
                raise Failure("the probe for `lifetime` does not start. It needs setsid and flock, from util-linux.")
            await self._bash(engine, probes.OUTLIVE, seconds)
            seconds *= 3
        await trio.sleep(0.05)  # A killed process's files close a moment after it is a zombie.
        return is_locked("lock")

    async def _bash(self, engine: Engine, text: str, seconds: float = _SECONDS) -> ToolResult:
        if (result := await engine.perform(Bash(self._preamble + text, seconds))) is None:
            raise Failure(f"the trial's log could not be written under {self._root}. Make room there.")
        return result
