"""The verdict on reading or writing one file, by a file tool or a redirect.

A deny matches the name given or the resolved path; an allow matches only the resolved path. While
there is a fence, no rule allows a write outside the project or to a protected file.
"""

import posixpath
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from moh.policy.actions import FileAccess, PathFact
from moh.policy.fence import Fence, Zone, within
from moh.policy.globs import escape
from moh.policy.paths import PathRules, Tool
from moh.policy.precedence import by_level, by_rule, is_untrusted_allow, quote, winner
from moh.policy.rules import Effect, Rule, normalise
from moh.policy.verdicts import Decision, Level, Verdict

MAX_PATH = 4096

_DOING = {"read": "reading", "write": "writing", "edit": "editing"}


def is_usable(path: str) -> bool:
    return len(path) <= MAX_PATH and "\0" not in path


class FileJudge:
    def __init__(self, rules: Sequence[Rule], level: Level, fence: Fence) -> None:
        self._all_rules, self._level, self._fence = rules, level, fence

    @cached_property
    def _rules(self) -> PathRules:
        return PathRules(self._all_rules, self._fence)

    def judge(
        self, action: FileAccess, facts: Mapping[str, PathFact], redirect: bool = False, covered: bool = False
    ) -> Verdict:
        """`covered` says that plain `bash`, or the level, answers for a redirect inside the project."""
        if not is_usable(action.path):
            reason = f"a path has at most {MAX_PATH:,} characters, and none is NUL"
            return Verdict(Decision.DENY, None, "limit", reason)
        tool, fact = action.tool, facts[action.path]
        path, given = fact.resolved, normalise(action.path)
        zone = self._fence.zone(path)
        subject = f"{_DOING[tool]} {quote(self._shown(path))}"
        rule = self._deciding_rule(tool, given, fact, bare_denies=not (redirect and zone is Zone.SCRATCH))
        if rule and rule.effect is Effect.DENY:
            return by_rule(rule, subject)
        if self._level is Level.YOLO:
            return by_level(self._level, subject)
        if tool != "read" and within(path, self._fence.private_home) and not covered and self._level is Level.NORMAL:
            reason = f"{subject} is in the sandbox's home, whose settings later commands obey"
            return Verdict(Decision.ASK, None, "default", reason)
        if zone is Zone.SCRATCH:
            return Verdict(Decision.ALLOW, None, "default", f"{subject} stays in the sandbox's own scratch space")

        grants = (FileAccess(tool, path),)
        if tool != "read" and zone is Zone.OUTSIDE:
            reason = f"{subject} is outside the project, which is asked about every time"
            return Verdict(Decision.ASK, None, "limit", reason, grants=grants)
        if tool != "read" and (self._fence.protects(path) or self._fence.protects(given)):
            reason = f"{subject} changes what git or moh obeys, which is asked about every time"
            return Verdict(Decision.ASK, None, "limit", reason, grants=grants)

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
        return replace(
            verdict,
            remedies=(self._remedy(tool, path),) if verdict.decision is Decision.ASK else (),
            grants=grants if zone is Zone.OUTSIDE else (),
        )

    def _deciding_rule(self, tool: Tool, given: str, fact: PathFact, bare_denies: bool) -> Rule | None:
        def decide(allowed_as: Tool, denied_as: Tool) -> Rule | None:
            denies = [rule for path in {given, fact.resolved} for rule in self._rules.denies(denied_as, path)]
            others = self._rules.others(allowed_as, fact.resolved)
            if not within(fact.resolved, self._fence.project):
                others = [rule for rule in others if not is_untrusted_allow(rule)]
            return winner([rule for rule in denies if rule.pattern or bare_denies] + others, self._rules.narrower)

        # An edit reads the file first, and whether its text matched would tell what the file holds.
        if tool == "edit" and (rule := decide("read", "read")) and rule.effect is Effect.DENY:
            return rule
        return decide(tool, "edit" if tool == "write" and fact.exists else tool)

    def _remedy(self, tool: Tool, path: str) -> str:
        """The file's folder, unless that is the project's root, hidden, or outside."""
        shown = self._shown(path)
        folder = posixpath.dirname(shown)
        if folder and not shown.startswith("/") and "/." not in f"/{shown}":
            return f"{tool}:{escape(folder)}/**"
        return f"{tool}:{escape(shown)}"

    def _shown(self, path: str) -> str:
        return (path[len(self._fence.project) :].lstrip("/") or ".") if within(path, self._fence.project) else path
