"""The verdict on a call to a tool of an MCP server. What the server says of its tool plays no part."""

from collections.abc import Iterable

from msgspec.structs import replace

from moh.policy.actions import McpCall
from moh.policy.patterns import McpNames
from moh.policy.precedence import by_level, by_rule, winner
from moh.policy.rules import Rule
from moh.policy.verdicts import Decision, Level, Verdict


def judge_call(rules: Iterable[Rule], level: Level, call: McpCall) -> Verdict:
    subject = f"calling {call.server}/{call.tool}"
    covering = ((), (call.server,), (call.server, call.tool))
    rule = winner([rule for rule in rules if rule.tool == "mcp" and _names(rule) in covering], narrower)
    verdict = by_rule(rule, subject) if rule else Verdict(Decision.ASK, None, "default", f"no rule allows {subject}")
    if verdict.decision is not Decision.ASK:
        return verdict
    return by_level(level, subject) if level is Level.YOLO else replace(verdict, remedies=(str(call),))


def is_server_denied(rules: tuple[Rule, ...], server: str) -> bool:
    """Whether every tool that it could have is denied."""
    named = {names[1] for names in map(_names, rules) if len(names) == 2}
    calls = (McpCall(server, tool) for tool in ("", *named))  # The first stands for the tools that no rule names.
    return all(judge_call(rules, Level.NORMAL, call).decision is Decision.DENY for call in calls)


def _names(rule: Rule) -> tuple[str, ...]:
    return rule.pattern.names if isinstance(rule.pattern, McpNames) else ()


def narrower(allow: Rule, other: Rule) -> bool:
    return len(_names(allow)) > len(_names(other))
