"""Measures moh beside a baseline. The two take turns, each figure is a median, and every run's output is checked.

The peers are kept in $MOH_BENCH_PEERS, by default ~/.cache/moh-bench. The exit code is 1 if a group could not be
measured; a missed target shows only in the table.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

import psutil

from scripts.benchmarks import report
from scripts.benchmarks.harness import Bench

GROUPS = (
    "race",
    "start",
    "work",
    "packages",
    "undo",
    "tools",
    "conversations",
    "interface",
    "network",
    "secrets",
    "web",
    "wrap",
    "mcp",
    "scale",
)
PROGRAMS = {"bwrap": "bubblewrap", "socat": "socat", "time": "time"}


def parse():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"by default all: {', '.join(GROUPS)}")
    parser.add_argument("--quick", action="store_true", help="small sizes and one round, to see that it all works")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(sorted(unknown))}. Choose from: {', '.join(GROUPS)}")
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        parser.error(f"some programs are missing. Run: sudo apt-get install {' '.join(missing)}")
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        parser.error("the peers may have no network but loopback. Start this through scripts/bench")
    return args


def main():
    args = parse()
    names, measured, machine = list(dict.fromkeys(args.groups or GROUPS)), {}, report.machine()
    if not args.json:
        print(f"{machine}.", "Quick sizes: the targets are meant for the full ones." * args.quick)
    with tempfile.TemporaryDirectory(prefix="moh-bench-", dir="/var/tmp") as folder:  # The sandbox has its own /tmp.
        bench = Bench(Path(folder), args.quick)
        bench.require_both_mechanisms()
        for name in names:
            began = time.monotonic()
            try:
                measured[name] = rows = list(import_module(f"scripts.benchmarks.{name}").measure(bench))
            except Exception:
                print(f"bench: {name} could not be measured\n{traceback.format_exc()}", file=sys.stderr)
                continue
            if not args.json:
                print(f"\n### {name}\n\n{report.markdown(rows)}", flush=True)
            print(f"bench: {name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    failed = [name for name in names if name not in measured]
    if args.json:
        groups = {name: [row.as_json() for row in rows] for name, rows in measured.items()}
        print(json.dumps({"machine": machine, "quick": args.quick, "groups": groups, "failed": failed}, indent=2))
    else:
        verdicts = [row.met for rows in measured.values() for row in rows if row.target]
        print(f"\n{sum(verdicts)} of {len(verdicts)} targets met.", *(f"Not measured: {name}." for name in failed))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
