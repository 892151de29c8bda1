"""The administrator's policy, and holding the other settings to it.

Guarantees: it counts only if nobody but root could have written it, and moh stops rather than run without
one that is there. It can only take away: its allows are exceptions to its own denies.
Does not guarantee: anything against a user who runs another program.
"""

import os
import pwd
import stat
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from urllib.parse import urlsplit

from msgspec.structs import replace

from moh.policy.exceptions import is_exception_to
from moh.policy.globs import escape
from moh.policy.patterns import Paths
from moh.policy.rules import Effect, Origin, Rule
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.document import LIMIT_FIELDS, Document, parse_document
from moh.supervisor.settings.source import Source, read_source
from moh.supervisor.settings.values import Settings
from moh.worker.protocol.plan import Guarantee, Limits, default_memory_mb

SYSTEM_POLICY = "/etc/moh/policy.json"

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# The guarantee that holds commands to an allow-list for each tool.
_HELD_BY = {
    "net": Guarantee.NETWORK,
    "bash": Guarantee.COMMAND_DENY,
    **dict.fromkeys(("read", "write", "edit"), Guarantee.PATH_DENY),
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_RESOLVER_VARIABLES = ("LOCALDOMAIN", "RES_OPTIONS", "HOSTALIASES")  # They can make a name mean another.


def read_policy(path: str) -> Document:
    source = read_source(path)
    if source is None:
        return Document(Source(path, ""))
    _require_roots(path)
    policy = parse_document(source, system=True)
    for extension in policy.extensions:
        for word in extension.command:
            if os.path.isfile(file := os.path.join(extension.folder, word)):
                _require_roots(file)
    rules = policy.rules(Origin.SYSTEM)
    denies = sorted((rule for rule in rules if rule.effect is Effect.DENY), key=lambda deny: deny.text)
    for rule, written in zip(rules, policy.written_rules, strict=True):
        if rule.effect is Effect.EXCEPT and not _lifts_any(rule, denies):
            raise source.error(
                written.key_path,
                "the system policy can only restrict, so an allow must be narrower than one of its denies. "
                f'Add a wider deny, such as "{rule.tool}", or move this allow to a config.json.',
            )
    return replace(policy, forbidden_waivers=policy.forbidden_waivers | _relied_on(policy))


def _lifts_any(exception: Rule, denies: list[Rule]) -> bool:
    """`denies` are sorted by text. The one just before the exception is the likeliest, and is tried first."""
    at = bisect(denies, exception.text, key=lambda deny: deny.text)
    return any(is_exception_to(exception, deny) for deny in chain(denies[at - 1 : at], denies))


def _require_roots(path: str) -> None:
    # A link is how NixOS and Kubernetes put files in /etc, so the folder at each end of one is checked.
    target = os.path.realpath(path)
    for part in (target, os.path.dirname(target), os.path.dirname(path)):
        status = os.stat(part)
        # In a sticky folder, such as the Nix store, others cannot replace root's file.
        guarded = part != os.path.dirname(path) and stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        if status.st_uid != 0 or (status.st_mode & 0o022 and not guarded):
            raise UsageError(
                f"the system policy's {path} cannot be relied on, because someone other than root can change {part}. "
                f"Ask the administrator to run: chown root {part} && chmod go-w {part}"
            )


def _holding_allow_lists(policy: Document) -> set[Guarantee]:
    tools = {rule.tool for rule in policy.rules(Origin.SYSTEM) if rule.effect is Effect.EXCEPT}
    return {_HELD_BY[tool] for tool in tools & _HELD_BY.keys()}


def _relied_on(policy: Document) -> set[Guarantee]:
    """The guarantees without which a part of the policy would have no effect."""
    needed = _holding_allow_lists(policy)
    if policy.sandbox.audit_programs:
        needed.add(Guarantee.COMMAND_DENY)
    if policy.limits:
        needed.add(Guarantee.LIMITS)
    return needed


def in_account_home(rules: list[Rule], home: str) -> Iterator[Rule]:
    """The rules that start with `~`, respelled for the account's home if $HOME is another folder."""
    try:
        account = os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:  # A container's user may have no account.
        return
    for rule in rules:
        if account not in (home, "/") and isinstance(paths := rule.pattern, Paths) and paths.anchor == "home":
            moved = Paths("root", os.path.join(account, paths.folder).strip("/"), paths.glob)
            yield replace(rule, text=rule.text.replace("~", escape(account), 1), pattern=moved)


def held_to(policy: Document, settings: Settings) -> Settings:
    """With the policy's settings other than rules. A notice names each thing that it sets aside.

    It also takes out of this process's environment the variables that could send a connection elsewhere.
    """
    path, sandbox = policy.source.path, settings.sandbox
    holding = _holding_allow_lists(policy)
    ignored = []
    if policy.has_only_endpoints:
        ignored += [f"the endpoint {each.name}" for each in settings.endpoints if each not in policy.endpoints]
        settings = replace(
            settings, endpoints=policy.endpoints, endpoints_fixed_by=path, ignored_endpoints=settings.endpoints
        )
    if holding:  # The server behind a socket, such as Docker or a proxy, is held to no rule.
        closed = [each for each in sandbox.sockets if each not in policy.sandbox.sockets]
        ignored += [f"the socket {each}" for each in closed]
        sandbox = replace(sandbox, sockets=tuple(each for each in sandbox.sockets if each not in closed))
    if policy.has_only_endpoints or Guarantee.NETWORK in holding or policy.proxies is not None:
        for name in _redirecting_variables(policy.proxies or ()):
            ignored.append(f"${name}")
            del os.environ[name]
    limits, lowered = _under_ceilings(sandbox.limits, policy)
    notices = [f"{path} does not permit these, so they are ignored: {', '.join(ignored)}."] if ignored else []
    if lowered:
        notices.append(f"{path} lowers your limits to {', '.join(lowered)}.")
    return replace(
        settings,
        extensions=(*(replace(each, path=_SYSTEM_PATH) for each in policy.extensions), *settings.extensions),
        sandbox=replace(sandbox, limits=limits, audit_programs=sandbox.audit_programs or policy.sandbox.audit_programs),
        syslog=policy.syslog,
        notices=(*settings.notices, *notices),
    )


def _redirecting_variables(proxies: tuple[str, ...]) -> list[str]:
    return [
        name
        for name, value in os.environ.items()
        if value
        if name in _RESOLVER_VARIABLES or (name.lower() in _PROXY_VARIABLES and _host_and_port(value) not in proxies)
    ]


def _host_and_port(proxy: str) -> str | None:
    with suppress(ValueError):
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        return f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}"
    return None


def _under_ceilings(limits: Limits, policy: Document) -> tuple[Limits, list[str]]:
    """Also returns the ceilings that are below a limit which the person set."""
    lowered = []
    for key, ceiling in policy.limits:
        field = LIMIT_FIELDS[key]
        amount = getattr(limits, field)
        if (amount or default_memory_mb()) > ceiling:
            limits = replace(limits, **{field: ceiling})
            if amount != getattr(Limits(), field):
                lowered.append(f"{key} {ceiling}")
    return limits, lowered
