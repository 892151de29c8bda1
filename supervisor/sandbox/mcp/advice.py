"""What to change when a server does not start, where its own last words would mislead. No guarantee rests on this."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from moh.policy.fence import within
from moh.worker.protocol.plan import Plan
from moh.worker.protocol.steps import StartServer

_MANIFESTS = ("package.json", "pyproject.toml")


def advice(server: str, request: StartServer, plan: Plan) -> Iterator[str]:
    fence = plan.fence
    packages = (word for option, word in pairwise(request.command) if option == "--from")
    paths = (os.path.realpath(os.path.join(request.cwd, word)) for word in packages)
    if any(within(path, fence.project) and os.path.isdir(path) for path in paths):
        yield "Nothing is downloaded for a package in the project. Install it, and name its program as the command"
    named = (os.path.realpath(word) for word in (request.cwd, *request.command) if os.path.isabs(word))
    for folder in dict.fromkeys(_folder_of(path, fence.home) for path in named if os.path.exists(path)):
        is_open = any(within(folder, root) for root in (*plan.readable, *plan.writable))
        if not is_open and not within(fence.home, folder):  # All of the home is too much to suggest.
            yield f"If it needs {folder}, name that under mcpServers.{server}.sandbox.read"


def _folder_of(path: str, home: str) -> str:
    """For a file, that of its package, which has its other files and its dependencies."""
    if os.path.isdir(path):
        return path
    above = (str(folder) for folder in Path(path).parents if not within(home, str(folder)))
    packages = (folder for folder in above if any(os.path.exists(f"{folder}/{name}") for name in _MANIFESTS))
    return next(packages, os.path.dirname(path))
