"""What a run needs beside the sandbox: settings that load, ripgrep and a key. Nothing here uses the network."""

import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from moh.policy.rules import Effect
from moh.supervisor.errors import Failure
from moh.supervisor.providers.services import Route, routes
from moh.supervisor.sandbox.plans import find_program
from moh.supervisor.settings.document import Document
from moh.supervisor.settings.load import load
from moh.supervisor.settings.project import bare_fence, why_unfenceable
from moh.supervisor.settings.system import SYSTEM_POLICY, read_policy
from moh.supervisor.settings.values import Settings

_SYSLOG = "/dev/log"


class Check(Struct, frozen=True):
    name: Literal["policy", "settings", "ripgrep", "model"]
    status: Literal["ok", "warning", "error"]  # With an error, moh does not start.
    detail: str
    notices: tuple[str, ...] = ()


def run_checks(args: Namespace) -> Iterator[Check]:
    """Raises UsageError for a system policy that is broken or unsafe."""
    yield _policy(read_policy(SYSTEM_POLICY))
    settings = None
    try:
        settings = load(args)
    except Failure as failure:
        yield Check("settings", "error", str(failure))
    else:
        yield _settings(settings)
    yield _ripgrep(settings)
    yield _model(settings) if settings else Check("model", "warning", "not checked, as the settings do not load")


def _policy(policy: Document) -> Check:
    if not os.path.exists(policy.source.path):
        return Check("policy", "ok", f"none at {policy.source.path}")
    counts = {
        "denies": len(policy.texts(Effect.DENY)),
        "exceptions": len(policy.texts(Effect.ALLOW)),
        "asks": len(policy.texts(Effect.ASK)),
        "endpoints": len(policy.endpoints),
        "extensions": len(policy.extensions),
        "limits": len(policy.limits),
    }
    detail = ", ".join([policy.source.path, *(f"{name}: {count}" for name, count in counts.items() if count)])
    gaps = tuple(_gaps(policy))
    return Check("policy", "warning" if gaps else "ok", detail, gaps)


def _gaps(policy: Document) -> Iterator[str]:
    """Where it does less than its author probably meant."""
    if not policy.source.text.strip():
        yield "It is empty, so it holds nobody to anything."
    if policy.syslog and not os.path.exists(_SYSLOG):
        yield f"It sets `syslog`, but there is no {_SYSLOG}, so the hashes are dropped."
    if "net" in policy.texts(Effect.DENY) and not policy.has_only_endpoints:
        yield "It denies `net`, but lists no `endpoints`, so moh itself may still use any model's service."


def _settings(settings: Settings) -> Check:
    paths = (os.path.join(settings.folders.config, "config.json"), os.path.join(settings.project, "moh.json"))
    detail = ", ".join(filter(os.path.exists, paths)) or "no config.json or moh.json, so the defaults apply"
    return Check("settings", "ok", detail, settings.notices)


def _ripgrep(settings: Settings | None) -> Check:
    project = os.devnull  # A project's own programs do not count, but `/` and the home folder are no projects.
    if settings and not why_unfenceable(bare_fence(settings.project), settings.folders):
        project = settings.project
    if path := find_program("rg", project):
        return Check("ripgrep", "ok", path)
    return Check("ripgrep", "warning", "not found. The grep and glob tools need it: apt-get install ripgrep")


def _model(settings: Settings) -> Check:
    """Only a warning: a job installs moh in a step that has no key."""
    try:
        return Check("model", "ok", "; then ".join(map(_with_key, routes(settings))))
    except Failure as failure:
        return Check("model", "warning", str(failure))


def _with_key(route: Route) -> str:
    if route.key_variable:
        return f"{route.name}, with the key in {route.key_variable}"
    return f"{route.name}, with {'a key in its headers' if route.extra.has_key else 'no key'}"
