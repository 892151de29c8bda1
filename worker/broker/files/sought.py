"""Noticing that commands looked for something that exists outside, and not in the jail. No guarantee rests on this.

The kernel caches each look-up that finds nothing, whatever call or program made it. So no call is paused: at a
command's end, the cache is asked about the names that the jail lacks in a few folders. Each is noticed once.
Not noticed: what lies below such a name, and anything on a file system that caches no misses, such as tmpfs.
"""

import os
import re
from contextlib import suppress

from moh.policy.fence import SHARED_SCRATCH
from moh.worker.confine.kernel import cached_existence
from moh.worker.protocol.plan import SETTINGS_FOLDERS, Plan

_MAX_NAMES = 300  # Of one folder. Each takes a few microseconds after every command.
_ACCELERATOR = re.compile(r"nvidia.*|dri|kfd|accel|dxg|kvm")


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _folders_above(path: str) -> list[str]:
    return [path[:end] for end, sign in enumerate(path) if sign == "/"]


class SoughtNames:
    def __init__(self, plan: Plan) -> None:
        """Call it before entering the jail."""
        fence = plan.fence
        self._home = os.fsencode(f"{fence.private_home}/")
        self._settings = self._home + b".config/"
        self._watched: list[bytes] = []
        self._outside: dict[str, set[str]] = {}  # The names outside, by the jail's folder that stands for theirs.
        if plan.fenced and fence.private_home in plan.writable:
            folders = {*_folders_above(fence.project), *_folders_above(f"{fence.home}/"), "/var", "/var/lib"}
            self._outside = {folder: _names_in(f"{folder}/") for folder in folders.difference(SHARED_SCRATCH)}
            self._outside["/dev"] = set(filter(_ACCELERATOR.fullmatch, _names_in("/dev")))
            for below in ("", "/.local", *(f"/{name}" for name in SETTINGS_FOLDERS)):
                self._outside[fence.private_home + below] = _names_in(fence.home + below)

    def watch(self) -> None:
        """Call it inside the jail, once the broker is confined: commands can leave links in the private home."""
        lacking: set[str] = set()
        for folder, names in sorted(self._outside.items()):
            if lacking.isdisjoint(_folders_above(f"{folder}/")):  # A look at it would pass for a command's.
                missing = [f"{folder}/{name}" for name in names - _names_in(f"{folder}/")]
                lacking.update(missing)
                if len(missing) <= _MAX_NAMES:
                    self._watched += filter(self._starts_unsought, map(os.fsencode, missing))

    def _starts_unsought(self, path: bytes) -> bool:
        if path.startswith(self._home) and cached_existence(path) is False:  # From an earlier conversation.
            aside = self._home + b".moh-" + os.urandom(4).hex().encode()
            with suppress(OSError):  # A rename takes the old name out of the cache.
                os.symlink(".", path)
                os.rename(path, aside)
                os.unlink(aside)
        return cached_existence(path) is None

    def take(self) -> list[str]:
        """What was looked for since the last call. A tool that finds no settings may have made its own by now."""
        known = {path: exists for path in self._watched if (exists := cached_existence(path)) is not None}
        if known:
            self._watched = [path for path in self._watched if path not in known]
        return [os.fsdecode(path) for path, exists in known.items() if not exists or path.startswith(self._settings)]
