"""The warden makes file calls for commands. They must come out as the kernel's own would."""

import os

import pytest

from tests.worker.shell import expect, install

COUNT = int(os.environ.get("MOH_FUZZ_SECONDS", "0")) * 20 or 400


@pytest.mark.more_machines
def test_seeded_calls_give_what_they_give_outside(anywhere):
    program = install(anywhere, "file_calls.py")
    script = f"for seed in 1 2 3 4 5; do mkdir PLACE$seed; (cd PLACE$seed; {program} $seed {COUNT}); done"
    inside = anywhere.exec(script.replace("PLACE", "in"), "--deny", "read:.env", timeout=None)
    assert inside.stdout.splitlines() == anywhere.host(script.replace("PLACE", "ex")).splitlines()


def test_special_files_work_while_reads_are_paused(anywhere):
    python = "/usr/bin/python3 -c"
    expect(
        anywhere,
        *("--deny", "read:.env"),
        works=[
            "mkfifo pipe && (echo hi >pipe &) && grep hi pipe",
            "echo hi | grep hi /dev/stdin",
            "diff <(echo a) <(echo a)",
            "grep -q bash /proc/$$/cmdline && grep Name:.grep /proc/self/status",
            "head -c1 /dev/urandom >/dev/null",
            "cp /bin/true fresh && ./fresh",
            "echo hi >/tmp/hard-coded-$$ && grep hi /tmp/hard-coded-$$ && rm /tmp/hard-coded-$$",
            "exec 5>gone && rm gone && echo hi >&5 && grep hi /proc/self/fd/5",
            f'{python} \'import tempfile; tempfile.TemporaryFile(dir=".").write(b"x")\'',
            f'{python} \'import os; os.open("/proc/self/fd/%d" % os.memfd_create("m"), os.O_RDWR)\'',
            f'{python} \'import os; open("x", "w"); os.setxattr("x", "user.a", b"1"); os.removexattr("x", "user.a")\'',
            "script -qec 'test -t 0 && : </dev/tty' /dev/null",
            "touch s && chmod 4755 s && test -x s -a ! -u s",
            "id=$(ipcmk -M 4096) && ipcrm -m ${id##* }",
        ],
    )


def test_what_is_left_in_the_shared_tmp_is_removed(anywhere):
    name = f"/tmp/{anywhere.root.name}"
    done = anywhere.exec(f"mkdir {name} && cp /bin/true {name} && echo made && {name}/true", "--deny=read:.env")
    assert done.stdout == "made\n"
    assert done.returncode == 0 if anywhere.namespaces else "put the program in $TMPDIR" in done.stderr
    assert not os.path.exists(name)
