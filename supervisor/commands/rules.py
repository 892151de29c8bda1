"""`moh rules`: the rules in force, under their sources, and forgetting a saved one."""

import json
from argparse import Namespace

from moh.policy.rules import Effect, Origin, Rule
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.load import load
from moh.supervisor.settings.project import find_project
from moh.supervisor.settings.saved import SAVED, SavedRules
from moh.supervisor.terminal import one_line, tell

_REMARKS = {Origin.SYSTEM: " (final)", Origin.UNTRUSTED_PROJECT: " (not trusted)"}


def _heading(rule: Rule) -> str:
    if rule.source == SAVED:
        return "saved for this project (moh rules --forget RULE removes one)"
    return rule.source + _REMARKS.get(rule.origin, "")


def main(args: Namespace) -> int:
    if args.forget:
        SavedRules(folders().state, find_project(args.cwd or ".")).forget(args.forget)
        if not args.json:
            print(f"Forgot {one_line(', '.join(args.forget))}")
            return 0
    settings = load(args)
    for notice in settings.notices:
        tell(f"moh: {one_line(notice)}")
    if args.json:
        rows = [
            {"effect": rule.effect, "rule": rule.text, "source": rule.source, "origin": rule.origin}
            for rule in settings.rules
        ]
        print(json.dumps(rows))
        return 0
    by_source: dict[str, list[Rule]] = {}
    for rule in settings.rules:
        by_source.setdefault(_heading(rule), []).append(rule)
    print(f"Project {one_line(settings.project)}, level {settings.level}")
    for source, rules in by_source.items():
        print(f"\n{one_line(source)}")
        for rule in rules:
            print(f"  {rule.effect:<6} {one_line(rule.text)}")
        if any(rule.effect is Effect.EXCEPT for rule in rules):
            print("  An exception lifts this file's wider denies and grants nothing: your own rules judge it.")
    if settings.endpoints_fixed_by:
        names = ", ".join(endpoint.name for endpoint in settings.endpoints) or "none"
        print(f"\nThe only endpoints that {settings.endpoints_fixed_by} permits: {one_line(names)}")
    print(
        "\nWith no rule: reading the project and public pages, looking in the browser and connecting to\n"
        "public addresses are allowed; private addresses are refused; the level decides the rest."
    )
    return 0
