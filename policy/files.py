"""The verdict on reading or writing one file, by a file tool or a redirect.

What the file policy denies by a rule is refused. What it denies otherwise is asked about every time,
and no rule allows it. A secret file is asked about unless a rule names it; a tool reads a file to change it.
The rest is for the allow rules and the level.
"""

import posixpath
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from moh.policy import scratch, secret_files
from moh.policy.access import Access, Actor, Bounds, Cause, File, FileKind, FilePolicy, Use
from moh.policy.actions import FileAccess, PathFact
from moh.policy.fence import Fence, Zone, within
from moh.policy.globs import escape
from moh.policy.paths import FileTool
from moh.policy.precedence import by_level, by_rule, quote
from moh.policy.rules import Effect, Rule, normalise
from moh.policy.verdicts import Decision, Level, Verdict

MAX_PATH = 4096

_DOING = {"read": "reading", "write": "writing", "edit": "editing"}
_USES = {"read": Use.READ, "write": Use.WRITE, "edit": Use.EDIT}
_WHY = {
    Cause.OUTSIDE: "is outside the project",
    Cause.PROTECTED: "changes what {who} obeys",
    Cause.UNREADABLE: "can destroy a file that may not be read",
}


def is_usable(path: str) -> bool:
    return len(path) <= MAX_PATH and "\0" not in path


class FileJudge:
    def __init__(self, rules: Sequence[Rule], level: Level, fence: Fence) -> None:
        self._all_rules, self._level, self._fence = rules, level, fence

    @cached_property
    def _policy(self) -> FilePolicy:
        return FilePolicy(self._all_rules, self._fence, Bounds(fenced=self._level is not Level.YOLO))

    def judge(
        self, action: FileAccess, facts: Mapping[str, PathFact], redirect: bool = False, covered: bool = False
    ) -> Verdict:
        """`covered` says that a plain `bash` rule, or the level, already allows redirects inside the project."""
        if not is_usable(action.path):
            reason = f"a path has at most {MAX_PATH:,} characters, and none is NUL"
            return Verdict(Decision.DENY, None, "limit", reason)
        tool, fact = action.tool, facts[action.path]
        path, zone = fact.resolved, self._fence.zone(fact.resolved)
        subject = f"{_DOING[tool]} {quote(self._shown(path))}"
        file = self._file(fact, normalise(action.path))
        denial = self._policy.denial(_USES[tool], file, Actor.SHELL_REDIRECT if redirect else Actor.TOOL)
        if denial and denial.rule and denial.cause is Cause.RULE:
            return by_rule(denial.rule, subject)
        why = denial and _WHY[denial.cause].format(who=self._fence.who_obeys(path))
        if denial and self._level is Level.YOLO:
            return Verdict(Decision.DENY, None, "limit", f"{subject} {why}, and YOLO asks nothing")
        if self._level is Level.YOLO:
            return by_level(self._level, subject)
        if tool != "read" and within(path, self._fence.private_home) and not covered and self._level is Level.NORMAL:
            reason = f"{subject} is in the sandbox's home, whose settings later commands obey"
            return Verdict(Decision.ASK, None, "default", reason)
        if tool != "read" and fact.may_be_diverted and not (covered or denial):
            return Verdict(Decision.ASK, None, "default", f"a link in scratch space may lead {subject} elsewhere")
        if zone is Zone.SCRATCH:
            return Verdict(Decision.ALLOW, None, "default", f"{subject} stays in the sandbox's own scratch space")

        if fact.is_secret and (tool == "read" or not redirect) and not self._is_opened(path):
            remedies = (secret_files.rule_for(path, self._fence.project),)
            reason = f"{quote(self._shown(path))} may hold secrets"
            return Verdict(Decision.ASK, None, "secret", reason, remedies, advice=remedies, secret_files=(path,))

        grants = (FileAccess(tool, path),)
        if denial and tool != "read":
            reason = f"{subject} {why}, which is asked about every time"
            return Verdict(Decision.ASK, None, "limit", reason, grants=grants)

        rule = self._policy.rules.winner([], tool, path)
        if rule and rule.effect is Effect.ALLOW:
            verdict = by_rule(rule, subject)
        elif tool != "read" and self._level is Level.AUTO_ACCEPT:
            verdict = by_level(self._level, subject)
        elif rule:
            verdict = by_rule(rule, subject)
        elif zone is Zone.OUTSIDE:
            verdict = Verdict(Decision.ASK, None, "default", f"{subject} is outside the project")
        elif tool == "read" or covered:
            verdict = Verdict(Decision.ALLOW, None, "default", f"{subject} stays inside the project")
        else:
            verdict = Verdict(Decision.ASK, None, "default", f"no rule allows {subject}")
        if verdict.decision is Decision.ASK:
            narrowest = self._remedy(tool, path)
            of_its_kind = scratch.rule_for(self._shown(path)) if tool == "write" and not fact.exists else None
            verdict = replace(verdict, remedies=(of_its_kind or narrowest,), advice=(narrowest,))
        return replace(verdict, grants=grants if zone is Zone.OUTSIDE else ())

    def _is_opened(self, path: str) -> bool:
        return secret_files.is_opened(path, self._all_rules, self._fence)

    def _file(self, fact: PathFact, given: str) -> File:
        """A folder counts as a file here: a tool may not list a denied one, as commands may."""
        kind = FileKind.FILE if fact.has_content else FileKind.EMPTY if fact.exists else FileKind.MISSING
        inside = self._level is Level.YOLO or self._fence.zone(fact.resolved) is not Zone.OUTSIDE
        return File(fact.resolved, kind, (given,), Access.WRITE if inside else Access.NONE)

    def _remedy(self, tool: FileTool, path: str) -> str:
        """The file's folder, unless that is the project's root, hidden, or outside."""
        shown = self._shown(path)
        folder = posixpath.dirname(shown)
        if folder and not shown.startswith("/") and "/." not in f"/{shown}":
            return f"{tool}:{escape(folder)}/**"
        return f"{tool}:{escape(shown)}"

    def _shown(self, path: str) -> str:
        return (path[len(self._fence.project) :].lstrip("/") or ".") if within(path, self._fence.project) else path
