"""The broker makes file calls for commands. They must come out as the kernel's own would."""

import os

import pytest

from tests.worker.shell import expect, install

COUNT = int(os.environ.get("MOH_FUZZ_SECONDS", "0")) * 20 or 400


@pytest.mark.more_machines
def test_seeded_calls_give_what_they_give_outside(anywhere):
    program = install(anywhere, "file_calls.py")
    script = f"for seed in 1 2 3 4 5; do mkdir PLACE$seed; (cd PLACE$seed; {program} $seed {COUNT}); done"
    inside = anywhere.exec(script.replace("PLACE", "in"), "--deny", "read:.env", timeout=None)
    outside = anywhere.powerless(script.replace("PLACE", "ex"))
    assert inside.stdout.splitlines() == outside.stdout.splitlines()
    assert (inside.returncode, outside.returncode) == (0, 0), inside.stderr


def test_an_open_that_finds_no_free_descriptor_changes_nothing(anywhere):
    for number in range(1500):
        anywhere.write(f"files/{number}", "old")
    program = """const fs = require("fs");
        for (let n = 0; n < 1600; n++) fs.writeFile(`files/${n}`, "new", e => e && console.log(n, e.code))"""
    done = anywhere.exec(f"ulimit -n 1024; node -e '{program}'")
    failed = {int(line.split()[0]) for line in done.stdout.splitlines()}
    assert failed and set(done.stdout.split()[1::2]) == {"EMFILE"}
    expected = {n: "old" if n in failed else "new" for n in range(1600) if n < 1500 or n not in failed}
    assert {int(path.name): path.read_text() for path in (anywhere.project / "files").iterdir()} == expected


def test_a_lock_ends_when_its_descriptor_is_closed(place):
    place.write("lock", "")
    program = """import fcntl, os
other = os.open("lock", os.O_RDONLY)
for _ in range(2000):
    fcntl.flock(fd := os.open("lock", os.O_RDONLY), fcntl.LOCK_EX)
    os.close(fd)
    fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.flock(other, fcntl.LOCK_UN)"""
    done = place.exec(f"/usr/bin/python3 -c '{program}'", "--deny", "read:.env")
    assert done.returncode == 0, done.stderr


def test_a_removed_folder_is_not_taken_for_one_of_its_name(anywhere):
    done = anywhere.exec("mkdir a 'a (deleted)'; cd a; rmdir ../a; touch lost; touch ../kept")
    assert "No such file" in done.stderr
    assert anywhere.host("ls . 'a (deleted)'") == ".:\na (deleted)\nkept\n\na (deleted):\n"


def test_truncate_keeps_to_the_callers_limit_on_file_size(anywhere):
    done = anywhere.exec("""touch f; ulimit -f 1; trap '' XFSZ; perl -e 'truncate "f", 1e6 or die $!'""")
    assert "File too large" in done.stderr and (anywhere.project / "f").stat().st_size == 0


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
            "touch s && chmod 6755 s && test -x s -a ! -u s -a ! -g s",
            """python3 -c 'import os; os.open("g", os.O_CREAT, 0o6755)' && test -x g -a ! -u g -a ! -g g""",
            "mkdir team && chmod g+s team && test -g team",
            "install -m 644 /etc/passwd /etc/hosts team && cp /etc/passwd . && cmp passwd /etc/passwd",
            "id=$(ipcmk -M 4096) && ipcrm -m ${id##* }",
            """perl -e '$q = msgget(0, 0600); msgsnd($q, pack("l! a", 1, "x"), 0) and msgrcv($q, $got, 9, 0, 0) or die;
            msgctl($q, 0, 0) or die'""",
            'chown -R "$(id -u):$(id -g)" .',
        ],
    )


def test_a_program_that_asks_first_is_told_where_it_can_make_files(anywhere):
    anywhere.host("ln -s ../outside link")
    anywhere.configure(sandbox={"read": [str(anywhere.outside)]})
    ask = "/usr/bin/python3 -c 'import os, sys; sys.exit(not os.access(sys.argv[1], os.W_OK | os.X_OK))'"
    expect(
        anywhere,
        works=[*(f"{ask} {path}" for path in (".", "~", "$TMPDIR", "/tmp")), "test -r link"],
        fails=[f"{ask} {path}" for path in ("/usr", anywhere.outside, "link", "missing")],
    )
    assert anywhere.exec(f"{ask} {anywhere.outside}", "--yolo").returncode == 0


def test_signals_do_not_make_a_writable_folder_look_read_only(anywhere):
    (anywhere.project / "ask.py").write_text(
        "import os, signal\n"
        "signal.signal(signal.SIGALRM, lambda *_: None)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)\n"
        "print(all(os.access('.', os.W_OK) for _ in range(20_000)))\n"
        "signal.setitimer(signal.ITIMER_REAL, 0)\n"
    )
    assert anywhere.exec("/usr/bin/python3 ask.py").stdout == "True\n"


def test_what_is_left_in_the_shared_tmp_is_removed(anywhere):
    name = f"/tmp/{anywhere.root.name}"
    done = anywhere.exec(f"mkdir {name} && cp /bin/true {name} && echo made && {name}/true", "--deny=read:.env")
    assert done.stdout == "made\n"
    assert done.returncode == 0 if anywhere.namespaces else "put the program in $TMPDIR" in done.stderr
    assert not os.path.exists(name)


def test_emptying_an_empty_file_sets_its_time(anywhere):
    stamp = f"/dev/shm/{anywhere.root.name}"  # Some file systems set it at any truncation. tmpfs does not.
    expect(anywhere, works=[f"touch -d 2001-01-01 {stamp} old; : >{stamp}; test {stamp} -nt old"])


def test_the_highest_user_and_group_numbers_are_refused_as_others_are(anywhere):
    done = anywhere.exec("touch f; chown 4294967294 f; chgrp 2147483648 f")
    assert done.stderr.count("Operation not permitted") == 2, done.stderr


def test_a_file_with_a_stand_in_is_no_folder(anywhere):
    done = anywhere.exec("""/usr/bin/python3 -c 'import os; os.open("/etc/passwd", os.O_DIRECTORY)'""")
    assert "NotADirectoryError" in done.stderr


@pytest.mark.parametrize(("umask", "mode"), [("177", "600"), ("777", "0")])
def test_a_commands_umask_holds_only_for_its_own_files(anywhere, umask, mode):
    anywhere.host("seq 30000 | tee large >../outside/linked; ln ../outside/linked")
    done = anywhere.exec(f"umask {umask}; : >key && echo | tee large >>linked && stat -c %a key && rm -f key")
    assert (done.returncode, done.stdout) == (0, f"{mode}\n"), done.stderr
    assert anywhere.moh("undo").returncode == 0
    anywhere.host("seq 30000 | cmp large; cmp large linked")


def test_a_protected_file_is_renamed_into_place_whatever_the_modes(anywhere):
    anywhere.host("mkdir -p sub/.husky; echo true >sub/.husky/hook")
    expect(
        anywhere,
        works=[
            "cd sub/.husky; install -m 700 hook ../new; rm hook; mv ../new hook && stat -c %a hook | grep -x 700",
            "git init -q r; cd r; cp .git/config new; git config -f new user.name A; chmod 444 .git/config; "
            "mv -f new .git/config && git config user.name | grep -x A",
        ],
    )
