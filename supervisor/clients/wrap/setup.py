"""The settings and the jail for a wrapped program.

Guarantees: an agent's key variables reach the jail only as placeholders. Its private home is not that of the project's
other commands, nor that of another agent, so neither can read a login that was done in it or leave it a setting.
"""

import os
import shutil
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moh.policy.actions import Connect
from moh.policy.fence import within
from moh.policy.judge import Policy
from moh.policy.rules import Effect, Origin, Rule, parse_rule, split_asks
from moh.policy.secrets import Audience, Site
from moh.policy.verdicts import Level
from moh.supervisor.clients.wrap.agents import AGENTS, PROGRAM_FOLDERS, KeyedService, KnownAgent
from moh.supervisor.clients.wrap.carried import CarriedSettings
from moh.supervisor.conversations.redaction import is_dummy
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.environment import search_path
from moh.supervisor.sandbox.home.credentials import sites_of
from moh.supervisor.sandbox.setup import SandboxSetup
from moh.supervisor.sandbox.toolchains import ReadablePaths
from moh.supervisor.settings.project import bare_fence
from moh.supervisor.settings.values import SecretSetting, Settings
from moh.worker.launcher import WorkerProcess
from moh.worker.protocol.plan import Plan

_SOURCE = "moh wrap"
_OF_A_TERMINAL = (
    *("TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "TERM_PROGRAM_VERSION"),
    *("PAGER", "GIT_PAGER", "EDITOR", "VISUAL", "GIT_EDITOR", "GIT_TERMINAL_PROMPT"),
)


class WrapSetup(SandboxSetup):
    def __init__(self, settings: Settings, worker: WorkerProcess, words: Sequence[str], *, has_terminal: bool) -> None:
        name = os.path.basename(words[0])
        self._agent = agent = AGENTS.get(name, KnownAgent())
        self._cache, self.has_terminal = settings.folders.cache, has_terminal
        home = bare_fence(settings.project).home
        reach = ReadablePaths(settings.project, home)
        carried = CarriedSettings(agent, home, reach)
        program = _found(words[0], agent, home)
        self.words = [program, *agent.arguments, *_options(agent), *words[1:]]
        sandbox = replace(
            settings.sandbox,
            read=(*settings.sandbox.read, *carried.links.values(), *_installation(program, agent, home, reach)),
            env=(*settings.sandbox.env, *agent.passed, *_passed_as_they_are(agent)),
        )
        wrapped = replace(
            settings,
            folders=replace(settings.folders, cache=f"{self._cache}/wrapped/{name if name in AGENTS else 'other'}"),
            rules=(*_unattended(settings), *_opened_addresses(agent, settings)),
            secrets=(*settings.secrets, *_keys(agent, settings)),
            sandbox=sandbox,
            notices=(*settings.notices, *carried.notices),
        )
        super().__init__(wrapped, worker)
        keys = (self.first_plan.env.get(name) for service in agent.services for name in service.keys)
        carried.put_in(self.fence.private_home, next(filter(None, keys), None))

    def plan(self, *, fenced: bool = True) -> Plan:
        plan = super().plan(fenced=fenced)
        env = plan.env | dict(self._agent.env)
        env |= {name: env[usual] for name, usual in self._agent.aliases.items() if usual in env and name not in env}
        if self.has_terminal:  # Somebody is there to page and to edit.
            env = {name: value for name, value in env.items() if name not in _OF_A_TERMINAL}
            env |= {name: os.environ[name] for name in _OF_A_TERMINAL if name in os.environ}
        # The plan knows only this home's part of the cache. The rest holds the other homes.
        is_in_view = fenced and any(within(self._cache, root) for root in (*plan.readable, plan.fence.project))
        hidden = (*plan.hidden, self._cache) if is_in_view else plan.hidden
        # A refused draft would end the whole program, and agents do try to save their settings in the project.
        return replace(plan, env=env, hidden=hidden, refuses_overwrites=True)


def _found(word: str, agent: KnownAgent, home: str) -> str:
    """The program as the jail is to start it: by the same word, unless PATH would not lead there."""
    if "/" in word or shutil.which(word, path=":".join(search_path())):
        return word
    folders = (f"{home}/{folder}" for folder in (*agent.installed, *PROGRAM_FOLDERS))
    return shutil.which(word, path=":".join(folders)) or word


def _installation(program: str, agent: KnownAgent, home: str, reach: ReadablePaths) -> Iterator[str]:
    """What must be readable for it to run, beside the toolchains on PATH."""
    path = shutil.which(program, path=":".join(search_path()))
    if not (path and (real := reach.resolve(os.path.abspath(path)))):
        return
    if "/" in program:
        yield os.path.abspath(path)
        if "/node_modules/" in real:  # Its package needs those beside it.
            yield real.partition("/node_modules/")[0] + "/node_modules"
    yield from (f"{home}/{folder}" for folder in agent.installed if within(real, f"{home}/{folder}"))
    if reach.resolve(packages := f"{os.path.dirname(real)}/global") and os.path.dirname(real).endswith("/pnpm"):
        yield packages  # pnpm's programs are scripts that lead there.


def _options(agent: KnownAgent) -> Iterator[str]:
    for name, words in agent.options.items():
        if value := os.environ.get(name):
            yield from (word.format(value) for word in words)


def _unattended(settings: Settings) -> Iterator[Rule]:
    """The command is approved. A rule that asks becomes a deny, since a no to its question would end the program."""
    rules, asks = split_asks(settings.rules)
    yield parse_rule("bash", Effect.ALLOW, _SOURCE, Origin.FLAG)
    yield from (rule for rule in rules if (rule.text, rule.effect) != ("bash", Effect.ASK))
    if settings.level is not Level.YOLO:
        yield from (replace(rule, source=f"{rule.source}, where it asks") for rule in asks)


def _sites(service: KeyedService) -> tuple[Site, ...]:
    if not (address := os.environ.get(service.base_url)):
        return (Site(service.host, 443),)
    if "@" in address or "://" not in address or not (sites := sites_of(address)):
        raise UsageError(f"{service.base_url} must be an http or https address with no login in it. Mend or unset it.")
    return sites


def _passed_as_they_are(agent: KnownAgent) -> Iterator[str]:
    """A local server takes any word for a key. As a secret, that word would be taken out of its replies."""
    for service in agent.services:
        yield from filter(None, [service.base_url])
        yield from (name for name in service.keys if is_dummy(os.environ.get(name, "")))


def _keys(agent: KnownAgent, settings: Settings) -> Iterator[SecretSetting]:
    """The person's own secret for a variable comes first."""
    named = {secret.env for secret in settings.secrets}
    for service in agent.services:
        for name in service.keys:
            if not is_dummy(os.environ.get(name, "")) and name not in named:
                yield SecretSetting(name, Audience(_sites(service)))


def _opened_addresses(agent: KnownAgent, settings: Settings) -> Iterator[Rule]:
    """A base URL may well be a private address. It is opened unless a rule speaks of it."""
    policy = Policy(settings.rules, settings.level, bare_fence(settings.project))
    for service in agent.services:
        for site in _sites(service) if os.environ.get(service.base_url) else ():
            if policy.judge(connect := Connect(site.host, site.port), {}).rule is None:
                yield parse_rule(str(connect), Effect.ALLOW, service.base_url, Origin.FLAG)
