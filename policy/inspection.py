"""What a command that runs under `inspect` may do to a file without a question.

It may change its scratch space, and what `write` and `edit` allows cover. The file policy has judged the change first,
so denies, the fence and protected files hold as for any command.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence

from moh.policy import scratch
from moh.policy.access import File, FileKind, Use
from moh.policy.commands import is_git, program_of
from moh.policy.fence import Fence, within
from moh.policy.paths import FileTool, PathRules
from moh.policy.patterns import Paths
from moh.policy.rules import Effect, Rule, folder_of

_CREATING = (Use.WRITE, Use.CREATE_EMPTY, Use.MAKE_FOLDER)
_SINKS = ("/dev/null", "/dev/zero", "/dev/full")
_ANYTHING_BELOW = "/\0/\0"  # No file has this name, so only a rule for a whole folder covers it.
_BYTECODE = re.compile(r"/__pycache__(?:/[^/]+\.pyc(?:\.\d+)?)?\Z")
_COMPILERS = r"(?:\b|\A-m)(?:py_compile|compileall)\b"  # These fail if they cannot write bytecode.
_REFRESHING_THE_INDEX = ("status", "diff", "describe")


class InspectPolicy:
    def __init__(self, rules: Iterable[Rule], fence: Fence, lasting: Sequence[str]) -> None:
        """`lasting` are the writable paths that are not scratch space: the project, its git folders, the home."""
        rules = [rule for rule in rules if rule.tool in ("write", "edit") and rule.effect is not Effect.DENY]
        self._rules, self._paths, self._fence, self._lasting = rules, PathRules(rules, fence), fence, lasting
        allows = (rule.pattern for rule in rules if rule.effect is Effect.ALLOW and rule.tool == "write")
        self._folders = [folder_of(pattern, fence) for pattern in allows if isinstance(pattern, Paths)]

    def lasts(self, path: str) -> bool:
        # With no fence, a lasting path holds these too.
        is_scratch = within(path, self._fence.private_tmp) or path in _SINKS
        return not is_scratch and any(within(path, root) for root in self._lasting)

    def lets(self, use: Use, file: File) -> bool:
        if not self.lasts(file.path):
            return True
        if use is Use.MAKE_FOLDER and any(within(folder, file.path) for folder in self._folders):
            return True
        if use is Use.MAKE_FOLDER or file.kind is FileKind.FOLDER:
            return self._allows("write", file.path + _ANYTHING_BELOW)
        return self._allows("write" if use is Use.REMOVE or file.kind is FileKind.MISSING else "edit", file.path)

    def _allows(self, tool: FileTool, path: str) -> bool:
        if not within(path, self._fence.project):
            return False
        counting = scratch.counting(self._rules, [path], self._fence)
        paths = self._paths if len(counting) == len(self._rules) else PathRules(counting, self._fence)
        rule = paths.winner([], tool, path)
        return rule is not None and rule.effect is Effect.ALLOW


def may_be_by_product(use: Use, file: File) -> bool:
    is_new = use in _CREATING and file.kind is FileKind.MISSING
    return is_new and (file.path.endswith("/index.lock") or _BYTECODE.search(file.path) is not None)


def is_by_product(path: str, argv: Sequence[str]) -> bool:
    """Whether the program does as well without this new file. It is then refused, so a false claim gains nothing."""
    if posixpath.basename(path) == "index.lock":
        return is_git(_REFRESHING_THE_INDEX, argv)
    compiles_on_purpose = any(re.search(_COMPILERS, word) for word in argv[1:])
    return program_of(argv[0]).startswith(("python", "pypy")) and not compiles_on_purpose
