"""Real installs, checkouts and searches of published packages, which scripts/bench has downloaded."""

import os
import shutil
import sys
from pathlib import Path

from scripts.benchmarks.report import times
from scripts.benchmarks.timed_shell import Task, compare

DOWNLOADS = Path(os.environ["MOH_BENCH_PEERS"], "packages").absolute()
PIP = "env/bin/pip install -q --disable-pip-version-check --no-index --find-links wheels"
NPM_CI = "npm ci --offline --silent --no-audit --no-fund --cache npm-cache"


def _many(folder):
    return f'[ "$(find {folder} -type f | wc -l)" -gt 1000 ]'


def _within(bound):
    return times(bound), times(bound)


TASKS = {
    "`npm ci`": Task(NPM_CI, _many("node_modules"), "rm -rf node_modules", _within(1.25)),
    "`pip install`": Task(f"{PIP} --no-compile --target build botocore", _many("build"), "rm -rf build", _within(1.7)),
    "`git switch`": Task("git switch -q vendored", _many("copied"), "git switch -q bare", _within(2)),
    "`tar x`": Task("tar xf modules.tar -C build", _many("build"), "rm -rf build; mkdir build", _within(4.5)),
    "`rm -rf`": Task("rm -rf build", "[ ! -e build ]", "rm -rf build; cp -r node_modules build", _within(1.8)),
    "`grep -r`": Task("grep -rl require node_modules >found", "[ -s found ]", targets=_within(3)),
    "Python's imports": Task("env/bin/python -c 'import networkx, botocore.session'", ":", targets=_within(1.15)),
    "`tsc`": Task(
        "node node_modules/typescript/bin/tsc --allowJs -t es2020 --outDir build typed/index.js",
        "[ -s build/index.js ]",
        "rm -rf build",
        _within(1.1),
    ),
}


def measure(bench):
    place = bench.place()
    place.env["PATH"] = os.environ["PATH"]
    shutil.copytree(DOWNLOADS, place.project, dirs_exist_ok=True, symlinks=True)
    place.write(".env", "TOKEN=none\n")  # As most projects have one, which makes the broker look at each read.
    place.write(".gitignore", "/*\n!/copied\n!/package*.json\n")
    for step in (
        f"{sys.executable} -m venv env; {PIP} botocore networkx",
        "cp -r node_modules/ramda/es typed; tar cf modules.tar node_modules; git config gc.auto 0",
        "git switch -qc bare; git add -A; git commit -qm bare",
        "git switch -qc vendored; cp -r node_modules/core-js copied; git add -A; git commit -qm vendored",
    ):
        place.host(step)
    for name, task in TASKS.items():
        yield from compare(bench, place, {name: task._replace(before=":")}, rounds=3, outside_first=task.before)
