"""Starting ripgrep for a search."""

import os
import re
from subprocess import Popen

from moh.policy.fence import within
from moh.policy.globs import escape
from moh.worker.protocol.plan import Plan
from moh.worker.protocol.steps import Search

_COMMON = ("--no-config", "--hidden", "--no-require-git", "--no-ignore-messages", "--glob=!.git", "--null")
_MATCHING = ("--line-number", "--with-filename", "--no-heading", "--crlf", "--max-columns=300", "--max-columns-preview")
_SIMPLE_NAME = re.compile(r"(?!.*\*\*)[\w.*?-]*(?:\{[\w.*-]+(?:,[\w.*-]+)*\})?[\w.*?-]*")


def starting_folder(request: Search, plan: Plan) -> str:
    """A listing starts from above, as ripgrep takes the folder that it starts in for one that git does not ignore."""
    if not os.path.isdir(request.path):
        return os.path.dirname(request.path)
    above = (plan.cwd, plan.fence.project) if request.pattern is None else ()
    return next((top for top in above if within(request.path, top)), request.path)


def start(request: Search, plan: Plan, stdout: int, stderr: int) -> Popen[bytes]:
    """It may report more files than the glob matches."""
    assert plan.ripgrep
    folder = starting_folder(request, plan)
    below = os.path.relpath(request.path, folder)
    argv = [plan.ripgrep, *_COMMON, *_narrowing(request.glob or "")]
    argv += ["--files"] if request.pattern is None else [*_MATCHING, f"--regexp={request.pattern}"]
    if request.context:
        argv += [f"--context={request.context}", "--no-context-separator"]
    with open(os.memfd_create("ignore"), "wb", buffering=0) as ignore:
        if below != "." and os.path.isdir(request.path):
            ignore.write(os.fsencode(_all_but(below)))
            argv, below = [*argv, "--ignore-file=/proc/self/fd/0"], "."
        return Popen(
            [*argv, "--", f"./{below}".removesuffix("/.")], cwd=folder, stdin=ignore, stdout=stdout, stderr=stderr
        )


def _narrowing(glob: str) -> list[str]:
    if glob.startswith("!"):
        return [f"--glob={glob}"]
    name = glob.rpartition("/")[2]
    return [f"--type-add=wanted:{name}", "--type=wanted"] if name and _SIMPLE_NAME.fullmatch(name) else []


def _all_but(folder: str) -> str:
    """Ignore rules that leave only the way to this folder. git's own outrank them."""
    rules, path = "", ""
    for name in folder.split("/"):
        rules += f"{path}/*\n!{path}/{escape(name)}/\n"
        path += f"/{escape(name)}"
    return rules
