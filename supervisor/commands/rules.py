"""`moh rules`: the rules in force, under their sources."""

import json
from argparse import Namespace

from moh.policy.rules import Origin, Rule
from moh.supervisor.settings.load import load
from moh.supervisor.terminal import one_line, tell

_REMARKS = {Origin.SYSTEM: " (final)", Origin.UNTRUSTED_PROJECT: " (not trusted)"}


def main(args: Namespace) -> int:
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
        by_source.setdefault(rule.source + _REMARKS.get(rule.origin, ""), []).append(rule)
    print(f"Project {one_line(settings.project)}, level {settings.level}")
    for source, rules in by_source.items():
        print(f"\n{one_line(source)}")
        for rule in rules:
            print(f"  {rule.effect:<5}  {one_line(rule.text)}")
    print(
        "\nWith no rule: reading the project and public pages, looking in the browser and connecting to\n"
        "public addresses are allowed; private addresses are refused; the level decides the rest."
    )
    return 0
