"""Drawing the fence around a project."""

import os
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from moh import policy, supervisor, worker
from moh.policy.fence import Fence, nested_git_obeys, within
from moh.supervisor.sandbox.git import Repository
from moh.supervisor.sandbox.home.folder import home_of
from moh.supervisor.settings.values import Settings
from moh.worker.launcher import import_paths


def own_code() -> list[str]:
    """The folders of moh itself and of the Python it runs on, as they are spelled."""
    packages = [package.__path__[0] for package in (policy, worker, supervisor)]
    # A venv can be the project's root, which cannot be protected whole.
    startup = [os.path.dirname(sys.executable), f"{sys.prefix}/pyvenv.cfg"]
    return [sys.prefix, sys.base_prefix, *startup, *import_paths(), *packages]


def fence_for(settings: Settings, private_tmp: str = "/tmp", repository: Repository | None = None) -> Fence:
    project = settings.project
    repository = repository or Repository(project)
    reachable = (project, *repository.git_dirs)
    # Each new worker runs moh's own code before it is confined, so where that lies in the project it is protected.
    protected = [*repository.protected, *own_code(), *map(os.path.realpath, own_code())]
    return Fence(
        project=project,
        home=os.path.realpath(os.path.expanduser("~")),
        private_home=home_of(project, settings.folders.cache),
        private_tmp=private_tmp,
        git_dirs=tuple(repository.git_dirs),
        protected=tuple(path for path in dict.fromkeys(protected) if _is_reachable(path, reachable)),
        named=_in_work_tree(repository, project),
        remotes=tuple(sorted(repository.remotes)),
    )


def extended(fence: Fence, repository: Repository) -> Fence:
    """The fence, also protecting the git configs and hooks that have appeared since it was drawn.

    Nothing is dropped, as commands can edit `.gitmodules`. No git folder outside is added, as those are writable.
    A new `.git` folder keeps the protection of a nested repository, so that a command that made it can set it up.
    """

    def is_needed(path: str) -> bool:
        is_sample = path.endswith(".sample")  # Commands may write those in a nested repository.
        nested = within(path, fence.project) and nested_git_obeys(path.removeprefix(fence.project)) and not is_sample
        return not nested and _is_reachable(path, (fence.project, *fence.git_dirs))

    return replace(
        fence,
        git_dirs=tuple(dict.fromkeys([*fence.git_dirs, *filter(is_needed, repository.git_dirs)])),
        protected=tuple(dict.fromkeys([*fence.protected, *filter(is_needed, repository.protected)])),
        named=tuple(dict.fromkeys([*fence.named, *_in_work_tree(repository, fence.project)])),
        remotes=tuple(sorted({*fence.remotes, *repository.remotes})),
    )


def _in_work_tree(repository: Repository, project: str) -> tuple[str, ...]:
    """Settings there are tracked, so a checkout may change them."""
    inside = (path for path in dict.fromkeys(repository.named) if _is_reachable(path, (project,)))
    return tuple(path for path in inside if "/.git/" not in f"{path.removeprefix(project)}/")


def _is_reachable(path: str, folders: Sequence[str]) -> bool:
    """The first folder is the project, which is never protected as a whole."""
    return path != folders[0] and any(within(path, folder) for folder in folders)
