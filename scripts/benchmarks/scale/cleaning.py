"""`moh clean --yes`, on what real commands have left."""

import subprocess

from scripts.benchmarks.harness import run
from tests.support import MOH


def _cleaning(place, projects=1, files=10):
    (scratch := place.root / "tmp").mkdir()
    place.env["TMPDIR"] = str(scratch)  # Or the scratch folders that other runs left in /tmp would go too.
    command = f"mkdir ~/cache && seq {files} | split -l 1 -a 5 - ~/cache/left && echo changed > file"
    for n in range(projects):
        place.write(f"../outside/project{n}/file", "original\n")
        run(place, MOH, "exec", "--cwd", place.outside / f"project{n}", "--allow=bash", "--", command)
    (kept := place.root / "kept").mkdir()
    subprocess.run(["cp", "-a", f"{place.moh_home}/.", kept], check=True)

    def left():
        return sum(1 for _ in place.moh_home.rglob("left*"))

    def restore():
        subprocess.run(["cp", "-a", f"{kept}/.", place.moh_home], check=True)
        assert left() == projects * files

    def times():
        restore()
        bare = run(place, "rm", "-r", place.moh_home).ms
        restore()
        ms = run(place, MOH, "clean", "--yes", "--conversations", says="Removed").ms
        assert not left() and not any(place.moh_home.rglob("*.jsonl"))
        return {"`moh clean --yes`": ms, "`rm -r`": bare}

    return times


FEATURES = {
    "what {:,} projects left": (_cleaning, 5),
    "a private home of {:,} files": (lambda place, count: _cleaning(place, files=count), 1000),
}
