"""The glob and grep steps, on ripgrep. Both skip what git ignores, and say how many files a rule kept from them."""

import os

from moh.policy.paths import PathRules
from moh.worker.protocol import Plan, Search, Text
from moh.worker.steps.failure import StepFailure

MAX_LINES = 500
_COMMON = ("--no-config", "--hidden", "--no-require-git", "--glob=!.git", "--null")
_MATCHING = ("--line-number", "--with-filename", "--no-heading", "--max-columns=300", "--max-columns-preview")


def search(request: Search, plan: Plan) -> Text:
    import subprocess

    if plan.ripgrep is None:
        raise StepFailure("ripgrep is not installed (apt-get install ripgrep). Use grep or find through bash")
    os.stat(request.path)
    folder, name = (request.path, ".") if os.path.isdir(request.path) else os.path.split(request.path)
    argv = [plan.ripgrep, *([f"--glob={request.glob}"] if request.glob else []), *_COMMON]
    argv += ["--files"] if request.pattern is None else [*_MATCHING, f"--regexp={request.pattern}"]
    rules = PathRules(plan.rules, plan.fence)
    found: list[tuple[str, int, str]] = []
    skipped, more = 0, False
    with (
        open(os.memfd_create("errors"), "w+", errors="replace") as errors,
        subprocess.Popen([*argv, "--", name], cwd=folder, stdout=subprocess.PIPE, stderr=errors) as ripgrep,
    ):
        assert ripgrep.stdout
        for record in ripgrep.stdout.read().split(b"\0")[:-1] if request.pattern is None else ripgrep.stdout:
            raw, _, match = record.partition(b"\0")
            path = os.path.normpath(f"{folder}/{raw.decode(errors='replace')}")
            if rules.denial("read", path):
                skipped += 1
            elif more := len(found) == MAX_LINES:
                ripgrep.kill()
                break
            else:
                number, _, line = match.decode(errors="replace").rstrip("\r\n").partition(":")
                found.append(
                    (path.removeprefix(f"{plan.cwd}/").rstrip("\n"), int(number) if number.isdigit() else 0, line)
                )
        code = ripgrep.wait()
        errors.seek(0)
        complaints = errors.read().splitlines()
    unreadable = sum(line.endswith("(os error 13)") for line in complaints)
    if code == 2 and not found and not unreadable:
        raise StepFailure("\n".join(complaints[:10]))
    lines = [f"{path}:{number}:{line}" if number else path for path, number, line in sorted(found)] or ["[No match.]"]
    if more:
        lines.append(f"[There are more than {MAX_LINES}. Narrow the search.]")
    if skipped := skipped + unreadable:
        lines.append(f"[{skipped} file{'s were' if skipped > 1 else ' was'} skipped: reading is denied.]")
    return Text("\n".join(lines))
