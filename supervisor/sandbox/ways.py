"""Whether a path leads through the project, where a command can choose what lies at its end.

Its spelling and its resolved name do not tell: both may lie outside, with a link of the project's between them.
"""

import errno
import os
import re
from collections.abc import Mapping
from itertools import takewhile

from msgspec import Struct

from moh.policy.fence import within

_MAX_NAMES = 400  # A longer way is taken for a circle of links.
# After an option's letter, or where no word goes on. Inside a text, `//` begins a host.
_PATH_START = r"(?:(?<!\S)-[A-Za-z]|(?<![\w./-]))(?P<start>~/|\A/|///|/(?!/))"
_PATH_END = r"""[\s"',:;&|)]"""
_LIST_OF_PATHS = r":*(?:/[^:]*+:*+)+"


class Way(Struct, frozen=True):
    entries: list[str]  # Each that the kernel looks up, by its resolved folder and its name.
    links: dict[str, str]  # Those that are links, with their targets.
    end: str | None  # The resolved path. None if there is nothing.

    def enters(self, folder: str) -> bool:
        return any(within(entry, folder) for entry in self.entries)

    def links_before(self, folder: str) -> dict[str, str]:
        outside = takewhile(lambda entry: not within(entry, folder), self.entries)
        return {entry: self.links[entry] for entry in outside if entry in self.links}


def way_to(path: str) -> Way:
    real, pending, exists = "", path.split("/")[::-1], True
    entries: list[str] = []
    links: dict[str, str] = {}
    while pending and len(entries) < _MAX_NAMES:
        if (name := pending.pop()) in ("", "."):
            continue
        entries.append(entry := real.rpartition("/")[0] if name == ".." else f"{real}/{name}")
        try:
            target = links[entry] = os.readlink(entry or "/")
        except OSError as error:
            real, exists = entry, exists and error.errno == errno.EINVAL
        else:
            pending += target.split("/")[::-1]
            real = "" if target.startswith("/") else real
    return Way(entries, links, (real or "/") if exists and not pending else None)


def leads_into(text: str, project: str) -> bool:
    """For a full path, or a text with some in it, such as `--require=/a/b.js`, `-I/a` or `sh ~/a`."""
    rests = (os.path.expanduser(text[found.start("start") :]) for found in re.finditer(_PATH_START, text))
    return any(way_to(path).enters(project) for rest in rests for path in {rest, re.split(_PATH_END, rest)[0]})


def without_project(env: Mapping[str, str], project: str) -> dict[str, str]:
    """A list of paths, such as PATH, loses its entries that lead into it. Any other variable that does goes whole."""
    kept = {}
    for name, value in env.items():
        entries = value.split(":") if re.fullmatch(_LIST_OF_PATHS, value) else [value]
        outside = [each for each in entries if not leads_into(each, project)]
        if any(outside) or outside == entries:
            kept[name] = ":".join(outside)
    return kept
