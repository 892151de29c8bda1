"""What the `read` allows that name a path outside the project open to commands.

A rule's wildcards are matched once, against what exists then. Denies are left to the broker, as for any readable path.
No link is followed: an allow covers a file only by its resolved name.
"""

import os
from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from moh.policy.fence import SHARED_SCRATCH, Fence, within
from moh.policy.globs import ANY_DEPTH, Glob
from moh.policy.patterns import Paths
from moh.policy.precedence import is_untrusted_allow
from moh.policy.rules import folder_of, reaches_past_fence
from moh.supervisor.sandbox import git
from moh.supervisor.sandbox.home.logins import COPIED, LOGIN_VARIABLES, LOGINS
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.sources import Sources
from moh.supervisor.sandbox.toolchains import ReadablePaths, credentials_in, is_credential_file, names_in
from moh.supervisor.settings.values import Settings

_MAX_MATCHES, _MAX_VISITS = 500, 20_000  # Of one rule. Each match is a mount or a Landlock rule.


class Opened(Struct, frozen=True):
    readable: list[str]
    hidden: list[str]  # What stays closed inside those.


class _TooMany(Exception):
    pass


def _matches(folder: str, glob: Glob, closed: list[str]) -> Iterator[str]:
    """The topmost paths that the glob covers whole."""
    pending, found = deque[tuple[str, tuple[str, ...]]]([(folder, ())]), 0
    for _ in range(_MAX_VISITS):
        if not pending:
            return
        path, names = pending.popleft()
        if any(within(path, each) for each in closed) or path in SHARED_SCRATCH or os.path.islink(path):
            continue
        if is_credential_file(path):
            continue
        if path != "/" and glob.matches(names) and (glob.deep or not os.path.isdir(path)):
            if (found := found + 1) > _MAX_MATCHES:
                break
            yield path
        elif path == "/" or ANY_DEPTH in glob.names or len(names) < len(glob.names):
            pending += ((os.path.join(path, name), (*names, name)) for name in sorted(names_in(path)))
    raise _TooMany


def _credential_files(fence: Fence) -> list[str]:
    """At their usual places, and where the person's settings have moved them."""
    places = Places(fence)
    sources = Sources(fence, places, ReadablePaths(fence.project, fence.home))
    paths = [
        *(path for name in (*LOGINS, *COPIED) for path in (f"{fence.home}/{name}", places.outside(name))),
        *(source.path for source in sources.found if source.name),
        *(path for top in git.user_configs() for path, _ in git.config_files(top)),
        *(path for name in LOGIN_VARIABLES for path in os.environ.get(name, "").split(":")),
    ]
    return [path for path in dict.fromkeys(paths) if os.path.isabs(path) and path != "/dev/null"]


def opened_by_rules(settings: Settings, fence: Fence, notices: list[str]) -> Opened:
    """Adds to `notices` each rule that matches too much to be followed."""
    rules = [
        (rule.text, rule.pattern)
        for rule in settings.rules
        if rule.tool == "read" and isinstance(rule.pattern, Paths)
        if reaches_past_fence(rule, fence) and not is_untrusted_allow(rule)
    ]
    if not rules:
        return Opened([], [])
    folders = settings.folders
    private = [folders.config, folders.state, folders.cache, *_credential_files(fence)]
    private = [real for path in private if not within(real := os.path.realpath(path), fence.project)]
    readable: list[str] = []
    for text, paths in rules:
        if os.path.realpath(folder := folder_of(paths, fence)) == folder and os.path.exists(folder):
            try:
                readable += list(_matches(folder, paths.glob, [*private, fence.project, "/proc", "/dev"]))
            except _TooMany:
                notices.append(f"`{text}` matches too many paths to open them to commands. Allow a whole folder.")
    hidden = [path for path in private if any(within(path, root) for root in readable)]
    return Opened(readable, [*hidden, *(path for root in readable for path in credentials_in(root))])
