"""Bringing the private home up to date for one conversation, and saying what its jails need for that."""

import os
from collections.abc import Collection, Iterator

from msgspec import Struct

from moh.policy.fence import Fence, within
from moh.supervisor.sandbox.home import folder, stores
from moh.supervisor.sandbox.home.installations import Installations
from moh.supervisor.sandbox.home.places import Places
from moh.supervisor.sandbox.home.settings import ToolSettings
from moh.supervisor.sandbox.home.tools import SOUGHT_ABOVE, WRITTEN
from moh.supervisor.sandbox.toolchains import IN_HOME, ReadablePaths, names_in
from moh.supervisor.secrets.vault import Vault
from moh.supervisor.settings.values import Settings
from moh.worker.protocol.plan import SETTINGS_FOLDERS


class Home(Struct, frozen=True):
    env: dict[str, str]
    stand_ins: dict[str, bytes]  # For settings files that tools open at their real place. The real ones must be hidden.
    notices: tuple[str, ...]


def _links(name: str, path: str, taken: Collection[str]) -> Iterator[tuple[str, str]]:
    """A link to the path, or to each thing in it if the private home needs that folder for more."""
    if name == "." or any(each.startswith(f"{name}/") for each in (*WRITTEN, *taken)):
        for entry in sorted(names_in(path)):
            if (below := os.path.normpath(f"{name}/{entry}")) not in WRITTEN:
                yield from _links(below, f"{path}/{entry}", taken)
    elif name not in taken:
        yield name, path


def _blanks(fence: Fence, reach: ReadablePaths, shown: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """On their way up from a project in the home, cargo and yarn fail at a file that is there and cannot be opened."""
    for name in SOUGHT_ABOVE if within(fence.project, fence.home) else ():
        real = reach.resolve(f"{fence.home}/{name}", noting=False)
        if real and os.path.isfile(real) and not any(within(real, os.path.realpath(path)) for path in shown):
            yield real, f"# In moh's sandbox, these settings are in ~/{name}.\n".encode()


def furnish(
    settings: Settings,
    fence: Fence,
    vault: Vault,
    reach: ReadablePaths,
    git_files: dict[str, str],
    let_in: Collection[str],
) -> Home:
    """Adds installations to `reach`. `let_in` are other paths that commands may read, which `~` is to show."""
    places = Places(fence)
    tools = ToolSettings(fence, places, reach)
    tools.pass_on(vault, let_in)
    installed = Installations(fence.project, settings.cwd, places, reach)
    named = [
        (name, path)
        for path in map(places.expanded, let_in)
        if reach.resolve(path) and not within(path, fence.private_home)
        for name in places.names_of(path)
    ]
    # A settings file that the person let in by its own name is shown as it is.
    copies = {name: text for name, text in tools.files.items() if name not in dict(named)}
    files = {
        ".npm/.keep": "",  # npm makes this folder as it starts, which would be a question under `inspect`.
        # With these there, a look-up that fails shows which tool's settings a command wanted.
        **{f"{name}/.keep": "" for name in SETTINGS_FOLDERS if os.path.isdir(f"{fence.home}/{name}")},
        **copies,
        **stores.for_pnpm(fence, places, copies),
        **stores.for_maven(places, reach, copies),
        **installed.files,
        **{name: os.fsencode(text) for name, text in git_files.items()},  # As `read_git_config` decoded them.
    }
    named += [(name, path) for name in IN_HOME if os.path.exists(path := places.outside(name))]
    taken = {*files, *installed.links}
    links = dict(link for name, path in named for link in _links(name, path, taken))
    links = {name: path for name, path in links.items() if not any(name.startswith(f"{each}/") for each in links)}
    folder.update(fence.private_home, folder.Contents(files, links, installed.links))
    env = tools.env | stores.for_java(places, reach, tools.env)
    stand_ins = dict(_blanks(fence, reach, settings.sandbox.read)) | tools.stand_ins
    return Home(env, stand_ins, tuple(dict.fromkeys(tools.notices)))
