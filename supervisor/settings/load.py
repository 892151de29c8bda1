"""Merging the system policy, the user's config.json, the project's moh.json and the flags into Settings."""

import os
from argparse import Namespace
from collections.abc import Iterator

from msgspec.structs import astuple

from moh.policy.fence import Fence, within
from moh.policy.globs import Glob, escape
from moh.policy.patterns import Paths
from moh.policy.rules import BadRule, Effect, Origin, Rule, check_rule, parse_rule
from moh.policy.secrets import Audience, parse_site
from moh.policy.verdicts import Level
from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.settings.anchors import behind_links, pinned
from moh.supervisor.settings.document import LIMIT_FIELDS, Document, parse_document
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.project import bare_fence, find_project, why_unfenceable, working_folder
from moh.supervisor.settings.records import TrustStore
from moh.supervisor.settings.saved import SavedRules
from moh.supervisor.settings.skills import home_skills
from moh.supervisor.settings.source import Source, read_source
from moh.supervisor.settings.system import SYSTEM_POLICY, held_to, in_account_home, read_policy
from moh.supervisor.settings.trust import project_settings
from moh.supervisor.settings.values import Folders, SandboxSettings, SecretSetting, Settings
from moh.worker.protocol.plan import Limits

_RUN_NOTHING = ("check", "rules", "sessions", "usage", "doctor")


class _Flags(Namespace):
    """Every flag that bears on the settings, with its value for a command that lacks it."""

    command: str | None = None
    cwd: str | None = None
    allow: list[str] | None = None
    deny: list[str] | None = None
    env: list[str] | None = None
    secret: list[str] | None = None
    provider: str | None = None
    effort: str | None = None
    auto_accept: bool = False
    yolo: bool = False
    ignore_project_allows: bool = False


def load(args: Namespace, system_policy: str = SYSTEM_POLICY) -> Settings:
    flags = _Flags(**vars(args))
    own = folders()
    cwd = working_folder(flags.cwd)
    fence = bare_fence(find_project(cwd))
    policy = read_policy(system_policy)
    user = _read_user_file(own)

    unfenceable = None if flags.command == "doctor" else why_unfenceable(fence, own)  # It may be run anywhere.
    level, forbidden_levels = _levels(flags, user, policy, unfenceable, fence.project)
    if refused := user.sandbox.waive & policy.forbidden_waivers:
        problem = f"{system_policy} forbids waiving {', '.join(sorted(refused))}. Remove that from the list."
        raise user.source.error(("sandbox", "waive"), problem)
    rules = policy.rules(Origin.SYSTEM, fence)
    rules += [*in_account_home(rules, fence.home), *user.rules(Origin.USER, fence), *_flag_rules(flags, fence)]
    passed, secrets = _passed_variables(flags), tuple(map(_flag_secret, flags.secret or ()))

    # This records the run, so it comes after every other check that can refuse the start.
    will_run = flags.command not in _RUN_NOTHING
    project = project_settings(fence, TrustStore(own.state), will_run=will_run, denies_only=flags.ignore_project_allows)
    # A moh.json or .git planted in a subfolder moves the root, and must not move a deny off its files.
    rules += [held for root in project.earlier_roots for rule in rules for held in pinned(rule, root, fence.project)]
    rules += [*project.rules, *_own_files(fence, own, user)]
    rules += list(behind_links(rules, fence))
    skills = dict(home_skills(fence, own, rules))
    rules += dict.fromkeys(skills.values())
    notices = list(_inside(fence, own))
    try:
        rules += SavedRules(own.state, fence.project).read()
    except Failure as failure:  # They are allows, so going on without them costs only questions.
        notices.append(str(failure))
    files = [project.trusted, user] if project.trusted else [user]  # The first that sets a thing decides it.
    settings = Settings(
        project=fence.project,
        cwd=cwd,
        folders=own,
        rules=tuple(rules),
        level=level,
        forbidden_levels=forbidden_levels,
        provider=flags.provider or next((file.provider for file in files if file.provider), None),
        endpoints=tuple({each.name: each for file in reversed(files) for each in file.endpoints}.values()),
        fallbacks=next((file.fallbacks for file in files if file.fallbacks is not None), ()),
        extensions=user.extensions + project.extensions,
        mcp_servers=(
            *user.mcp_servers,
            *project.mcp_servers,
            *(project.trusted.mcp_servers if project.trusted else ()),
        ),
        secrets=(*secrets, *(secret for file in files for secret in file.secrets)),
        sandbox=SandboxSettings(
            read=(*(path for file in files for path in file.sandbox.read), *skills),
            env=tuple(dict.fromkeys([*(name for file in files for name in file.sandbox.env), *passed])),
            sockets=tuple(path for file in files for path in file.sandbox.sockets),
            devices=tuple(path for file in files for path in file.sandbox.devices),
            limits=Limits(**{LIMIT_FIELDS[key]: amount for file in reversed(files) for key, amount in file.limits}),
            audit_programs=any(file.sandbox.audit_programs for file in files),
            waive=user.sandbox.waive,
        ),
        chromium=next((file.chromium for file in files if file.chromium), None),
        effort=flags.effort,
        project_guidance=not flags.ignore_project_allows,
        home_skills=tuple(skills),
        notices=(*project.notices, *(notice for file in files for notice in file.notices), *notices),
    )
    return held_to(policy, settings)


def _read_user_file(own: Folders) -> Document:
    path = os.path.join(own.config, "config.json")
    source = read_source(path)
    if source is None:
        return Document(Source(path, ""))
    status = os.stat(path)
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o002:
        raise UsageError(
            f"another user can change {path}, and so could choose your rules. "
            "Make it yours and run `chmod o-w` on it, or set MOH_HOME to a folder of your own."
        )
    return parse_document(source)


def _levels(
    flags: _Flags, user: Document, policy: Document, unfenceable: str | None, project: str
) -> tuple[Level, frozenset[Level]]:
    """The level to start at, and those that the conversation may not move to."""
    asked = Level.YOLO if flags.yolo else Level.AUTO_ACCEPT if flags.auto_accept else None
    level = asked or user.level or Level.NORMAL
    if level in policy.forbidden_levels:
        problem = f"{policy.source.path} forbids the level {level} on this machine."
        if asked:
            raise UsageError(f"{problem} Leave out --{level}.")
        raise user.source.error(("level",), f"{problem} Remove this key.")
    if unfenceable is None:
        return level, policy.forbidden_levels
    if level is not Level.YOLO:
        raise UsageError(
            f"the project would be {project}, which {unfenceable}, so a fence around it would protect nothing. "
            "Start in a project's own folder (`git init` or an empty moh.json marks one), or pass --yolo for no fence."
        )
    return level, frozenset({Level.NORMAL, Level.AUTO_ACCEPT})


def _flag_rules(flags: _Flags, fence: Fence) -> Iterator[Rule]:
    for effect, texts in ((Effect.ALLOW, flags.allow), (Effect.DENY, flags.deny)):
        for text in texts or ():
            try:
                rule = parse_rule(text, effect, "flag", Origin.FLAG)
                check_rule(rule, fence)
            except BadRule as bad:
                raise UsageError(f"--{effect}: {bad}") from None
            yield rule


def _passed_variables(flags: _Flags) -> list[str]:
    for name in flags.env or ():
        if not (name.isascii() and name.isidentifier()):
            raise UsageError("--env takes only a variable's name. Set the value outside: NAME=value moh ... --env NAME")
    return flags.env or []


def _flag_secret(text: str) -> SecretSetting:
    name, _, hosts = text.partition("=")
    if not (name.isascii() and name.isidentifier() and hosts):
        raise UsageError("--secret takes a variable's name and the host that gets its value: NPM_TOKEN=npm.example.com")
    try:
        return SecretSetting(name, Audience(tuple(map(parse_site, hosts.split(",")))), is_flag=True)
    except ValueError as error:
        raise UsageError(f"--secret {name}: {error}.") from None


def _own_files(fence: Fence, own: Folders, user: Document) -> Iterator[Rule]:
    """config.json is often a link into a repository of dotfiles, which may be the project."""
    target = os.path.realpath(user.source.path)
    if within(target, fence.project) and not within(target, own.config):
        only = Paths("root", target.lstrip("/"), Glob((), deep=True))
        yield Rule(Effect.DENY, f"write:{escape(target)}", "limit", Origin.SYSTEM, "write", only)


def _inside(fence: Fence, own: Folders) -> Iterator[str]:
    if not why_unfenceable(fence, own) and any(within(folder, fence.project) for folder in astuple(own)):
        yield (
            "moh's own files are inside the project. Commands cannot reach them, but whoever supplies the project "
            "can supply settings and consent. Set MOH_HOME to a folder outside it."
        )
