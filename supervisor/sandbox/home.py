"""The private home: one for each project, kept between conversations, for caches.

It starts with the person's git identity, their package mirrors, and links to their version managers.
Commands can leave anything in it, so nothing here reads from it or follows a link in it.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256

from moh.policy.fence import Fence, within
from moh.supervisor.sandbox.environment import may_hold_credential
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import IN_HOME
from moh.supervisor.settings.folders import private_folder
from moh.supervisor.settings.identity import birth_time, identity

_MIRROR_LINE = re.compile(r"\s*(?:(?:@[\w.-]+:)?registry|(?:extra-)?index-url|trusted-host)\s*=(.*)")


def home_of(project: str, cache: str) -> str:
    """A home is named for the folder itself, so a new project at an old path inherits nothing."""
    own, by_path = (
        f"{cache}/homes/{sha256(os.fsencode(key)).hexdigest()[:16]}" for key in (identity(project), project)
    )
    # moh 0.1.0 named homes for the path. Such a home is linked to, not moved, as caches hold absolute paths.
    # Only one project gets it, and only one that is older than the home.
    if (home_born := birth_time(by_path)) and (born := birth_time(project)) and born <= home_born:
        with suppress(OSError):
            os.symlink(os.path.basename(own), f"{by_path}.owner")
        with suppress(OSError):
            if os.readlink(f"{by_path}.owner") == os.path.basename(own):
                os.symlink(os.path.basename(by_path), own)
    return os.path.realpath(own)


def _mirrors(*paths: str) -> str:
    lines = (line for path in paths for line in read_text(path).splitlines())
    found = (_MIRROR_LINE.fullmatch(line) for line in lines)
    return "".join(f"{line[0].strip()}\n" for line in found if line and not may_hold_credential(line[1]))


def _seeds(fence: Fence) -> dict[str, str]:
    home = fence.home
    pip = dict.fromkeys(_mirrors(f"{home}/.pip/pip.conf", f"{home}/.config/pip/pip.conf").splitlines(keepends=True))
    return {
        ".npm/.keep": "",  # npm makes this folder as it starts, which would be a question under `inspect`.
        ".npmrc": _mirrors(f"{home}/.npmrc"),
        ".pip/pip.conf": "[global]\n" + "".join({line.partition("=")[0].strip(): line for line in pip}.values()),
    }


def _place(home: str, name: str, make: Callable[[str], object]) -> None:
    """Makes something beside the home and renames it in, so that a planted link leads nowhere."""
    *folders, last = name.split("/")
    draft = f"{home}.{os.getpid()}"
    fd = os.open(home, os.O_PATH)
    with suppress(NotADirectoryError, IsADirectoryError, PermissionError):  # A command has put its own there.
        for folder in folders:
            with suppress(FileExistsError):
                os.mkdir(folder, dir_fd=fd)
            fd, above = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(above)
        make(draft)
        os.rename(draft, last, dst_dir_fd=fd)
    os.close(fd)
    with suppress(FileNotFoundError):
        os.unlink(draft)


def _write(text: str, path: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def populate(fence: Fence, let_in: Sequence[str], git_seeds: dict[str, str]) -> None:
    """Writes the home's first files. They are rewritten only if their sources change, so commands' edits last."""
    home = fence.private_home
    seeds = git_seeds | _seeds(fence)
    links = {name: path for name in IN_HOME if os.path.exists(path := f"{fence.home}/{name}")}
    if any(within(os.path.realpath(path), os.path.realpath(f"{fence.home}/.ssh")) for path in let_in):
        links[".ssh"] = f"{fence.home}/.ssh"  # ssh looks here. It can open only what was let in.
    record, wanted = f"{home}.seeds", repr((seeds, links))
    if os.path.isdir(home) and read_text(record) == wanted:
        return
    private_folder(home)
    for name, text in seeds.items():
        _place(home, name, partial(_write, text))
    for name, path in links.items():
        _place(home, name, partial(os.symlink, path))
    _write(wanted, record)
