"""Everyday work, timed by the shell that does it: inside the sandbox, and the same outside."""

from functools import partial

from scripts.benchmarks import projects
from scripts.benchmarks.agents import Moh
from scripts.benchmarks.harness import MECHANISMS
from scripts.benchmarks.report import Row, times
from scripts.benchmarks.timed_shell import DENY, Task, compare

HEADERS = "assert ctype errno fcntl inttypes math netdb pthread signal stdio stdlib string sys/stat time unistd"
FUNCTION = """
int scan_{name}(const char *text) {{
    char word[64];
    int length = 0, words = 0;
    for (const char *at = text;; at++) {{
        if (isalnum((unsigned char)*at) && length < 63) {{
            word[length++] = (char)tolower((unsigned char)*at);
        }} else if (length) {{
            word[length] = 0;
            if (strtol(word, NULL, 10) == {number}) fprintf(stderr, "%s: %s\\n", __func__, strerror(errno));
            words += strcmp(word, "skip{name}") != 0;
            length = 0;
        }}
        if (!*at) return words;
    }}
}}
"""
FUNCTIONS = 30
MAKEFILE = """
build/program: $(patsubst c/%.c,build/%.o,$(wildcard c/*.c))
\t$(CC) -o $@ $^
build/%.o: c/%.c
\t$(CC) -O2 -Wall -MMD -c -o $@ $<
"""


def _write_c(place, units):
    """Units of 500 lines, each with the system headers that a real one has."""
    includes = "".join(f"#include <{header}.h>\n" for header in HEADERS.split())
    for unit in range(units):
        functions = (FUNCTION.format(name=f"{unit}_{n}", number=1 + unit + n) for n in range(FUNCTIONS))
        place.write(f"c/unit{unit}.c", includes + "".join(functions))
    declared = "".join(f"int scan_{unit}_0(const char *);\n" for unit in range(units))
    total = " + ".join(f'scan_{unit}_0("two words")' for unit in range(units))
    place.write("c/main.c", f'{includes}{declared}int main(void) {{ printf("%d", {total}); }}\n')
    place.write("Makefile", MAKEFILE)


def _tasks(files, units, made):
    changed = "src/package0/module?/*"
    count = 10 * projects.FILES_A_FOLDER
    return {
        f"`make -j`, {units} C files": Task(
            'make -sj"$(nproc)"',
            f'[ "$(build/program)" = {2 * units} ]',
            "rm -rf build; mkdir build",
            (times(1.1), times(1.2)),
        ),
        f"`git add` of {count} among {files:,} files": Task(
            "git add -A",
            f'[ "$(git diff --cached --name-only | wc -l)" = {count} ] && git diff --quiet',
            f'for file in {changed}; do echo "# $EPOCHREALTIME" >>"$file"; done; touch -d "1 hour ago" {changed}',
        ),
        f"`git status` 5 times, {files:,} files": Task(
            "for _ in 1 2 3 4 5; do git status --short >build/status; done",
            f'[ "$(wc -l <build/status)" = {count} ]',
            targets=(times(1.1), None),
        ),
        f"`grep -r`, {files:,} files": Task(
            f"grep -r {projects.RARE} src >build/found", f'[ "$(wc -l <build/found)" = {files // 1000} ]'
        ),
        f"creating {made:,} files": Task(
            f"for n in {{1..{made}}}; do echo $n >build/many/$n; done",
            f'[ "$(ls build/many | wc -l)" = {made} ]',
            "mkdir build/many",
        ),
        f"`tar x`, {made:,} files": Task(
            "tar xf build/many.tar -C build/unpacked",
            "diff -r build/many build/unpacked",
            "tar cf build/many.tar -C build/many .; mkdir build/unpacked",
        ),
        f"deleting {made:,} files": Task("rm -r build/many", "[ ! -e build/many ]"),
        f"renaming {made:,} folders": Task(
            f"""perl -e 'rename "build/folders/$_", "build/folders/new$_" or die for 1..{made}'""",
            f'[ "$(ls build/folders | grep -c new)" = {made} ]',
            f"mkdir -p build/folders/{{1..{made}}}",
        ),
        f"renaming a folder of {files:,} files, and back": Task("mv src moved; mv moved src", "[ -d src/package0 ]"),
    }


def _everyday(bench):
    files, units = bench.size(20_000, 1_000), bench.size(12, 2)
    place, tasks = projects.plant(bench.place(), files), _tasks(files, units, bench.size(2_000, 200))
    _write_c(place, units)
    # git reads again each file that is as new as its index, and would repack in the background.
    place.host("git config gc.auto 0; find src -type f -exec touch -d '1 day ago' {} +; git add -A; git commit -qm all")
    return compare(bench, place, tasks, rounds=5)


def _large_project(bench):
    large, empty = bench.large, bench.place()
    for mechanism, namespaces in MECHANISMS.items():
        agents = {place: Moh(place, "--allow=bash", DENY, namespaces=namespaces) for place in (large, empty)}
        ms = bench.in_turns({place: partial(agent.race, bench.size(50, 5)) for place, agent in agents.items()}, 3)
        for name, target in (("a step", times(1.2)), ("first request", None)):
            what = f"{name}, {large.files:,} files, a `.env` deny, {mechanism}"
            yield Row(what, ms[large][name], "an empty project", ms[empty][name], target)


def measure(bench):
    yield from _everyday(bench)
    yield from _large_project(bench)
