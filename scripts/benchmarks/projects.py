"""What the benchmarks' projects hold."""

import json

FILES_A_FOLDER = 50
RARE = "rarely_seen"  # In one file of each thousand, whose name ends in .toml.
_SOURCE = "".join(f"def handle_{n}(request):\n    return request.fields[{n}] or default\n\n" for n in range(16))


def plant(place, files):
    """Source files of 1 KB under src/, and a .env that git ignores."""
    place.files = files
    place.write(".gitignore", ".env\nbuild/\n")
    place.write(".env", "TOKEN=none\n")
    for n in range(files):
        folder = f"src/package{n // 1000}/module{n // FILES_A_FOLDER}"
        suffix, extra = ("py", "") if n % 1000 else ("toml", RARE)
        place.write(f"{folder}/file{n}.{suffix}", f"# {n} {extra}\n{_SOURCE}")
    return place


def with_usual_rules(place):
    """A command deny and a path deny, each of which makes the sandbox watch more system calls."""
    overrides = {"bashAllow": [["git", "status"]], "bashDeny": [["git", "push"]], "pathDeny": [".env", "secrets/**"]}
    place.write("moh.json", json.dumps({"permissions": {"overrides": overrides}}))
    place.write(".env", "TOKEN=none\n")
    place.write("secrets/key", "none\n")
    return place


def with_1000_rules(place):
    allow = [rule for n in range(250) for rule in (f"bash:tool{n} build", f"write:generated{n}/**")]
    deny = [f"bash:tool{n} publish" for n in range(200)] + [f"read:private{n}/**" for n in range(100)]
    deny += [rule for n in range(100) for rule in (f"write:*.lock{n}", f"net:host{n}.example.com")]
    place.write("moh.json", json.dumps({"permissions": {"allow": allow, "deny": deny}}))
    return place
