"""The verdicts in cases.jsonl. A case's `project` is the content of an untrusted moh.json."""

import json
from pathlib import Path

import pytest

from moh.policy.rules import BadRule, Origin, check_rule, reaches_past_fence, spell_command
from moh.policy.verdicts import Level
from tests.policy.judging import FENCE, decide, rules

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()]


def project_rules(case):
    permissions = case.get("project", {}).get("permissions", {})
    overrides = permissions.get("overrides", {})
    allows = [*permissions.get("allow", []), *map(spell_command, overrides.get("bashAllow", []))]
    denies = [*map(spell_command, overrides.get("bashDeny", []))]
    denies += [f"{tool}:{glob}" for glob in overrides.get("pathDeny", []) for tool in ("read", "write")]
    origin = Origin.UNTRUSTED_PROJECT
    found = rules("allow", *allows, origin=origin) + rules("deny", *denies, origin=origin)
    return [rule for rule in found if not reaches_past_fence(rule, FENCE)]


# A mistake in the file's own keys is found by the settings, before there is a policy.
@pytest.mark.parametrize(
    "case", [case for case in CASES if not (case["expect"] == "error" and "project" in case)], ids=lambda c: c["action"]
)
def test_case(case):
    level = Level(case.get("flags", ["--normal"])[0].removeprefix("--"))
    try:
        given = rules("allow", *case.get("allow", [])) + rules("deny", *case.get("deny", []))
        for rule in given:
            check_rule(rule, FENCE)
    except BadRule:
        assert case["expect"] == "error"
        return
    for ordered in (given + project_rules(case), (given + project_rules(case))[::-1]):
        assert decide(case["action"], more=ordered, level=level) == case["expect"]
