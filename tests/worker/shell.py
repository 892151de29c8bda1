"""Trying many things in one start of the sandbox."""

import shlex
import shutil
from pathlib import Path


def outcomes(place, attempts, *flags):
    """Whether each piece of shell text succeeded. They run from a script, so only the sandbox can stop them."""
    lines = [f"bash -c {shlex.quote(text)} >&2 </dev/null; echo $?" for text in attempts]
    place.write(".git/attempts", "\n".join(lines))
    done = place.exec("bash .git/attempts", *flags)
    codes = done.stdout.split()
    assert len(codes) == len(attempts), done.stderr
    print(done.stderr)
    return {text: code == "0" for text, code in zip(attempts, codes, strict=True)}


def expect(place, *flags, works=(), fails=()):
    got = outcomes(place, [*fails, *works], *flags)
    wrong = [f"got through: {text}" for text in fails if got[text]] + [f"failed: {t}" for t in works if not got[t]]
    assert not wrong, "\n".join(wrong)


def install(place, program):
    """Copies a test program to where commands can read it, and returns the command that runs it."""
    shutil.copy(Path(__file__).with_name("programs") / program, place.project / ".git")
    return f"/usr/bin/python3 {shlex.quote(str(place.project))}/.git/{program}"
