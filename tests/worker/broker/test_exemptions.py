"""Each place where a check is skipped, and a command's tries at claiming it. The threat model lists them."""

import shlex

from moh.worker.process.shell import WAITING_SHELL
from moh.worker.protocol.steps import DRAFT_SUFFIX
from tests.support import call, events
from tests.worker.shell import expect


def python(code):
    return f"/usr/bin/python3 -c {shlex.quote(f'import os, socket; {code}')}"


def test_the_waiting_shells_arguments_start_no_denied_program(anywhere):
    sockets = "[os.dup2(socket.socket(socket.AF_UNIX).detach(), n) for n in range(4, 40)]"
    expect(
        anywhere,
        *("--deny", "bash:cat", "--deny", "bash:uname", "--deny", "bash:true"),
        fails=[
            python(f"os.execv('/usr/bin/true', {WAITING_SHELL!r})"),
            python(f"{sockets}; os.execv('/usr/bin/true', {WAITING_SHELL!r})"),
        ],
        works=[python(f"os.execv('/usr/bin/echo', {WAITING_SHELL!r})")],
    )


def test_a_deny_of_bash_stops_every_shell_but_mohs_own(anywhere):
    anywhere.write("again", python(f"os.execv('/bin/bash', {WAITING_SHELL!r})") + " 3<commands")
    anywhere.write("commands", "\0echo again\0")
    done = anywhere.exec("echo first; sh again", "--deny", "bash:bash")
    assert done.stdout == "first\n" and "denied by bash:bash" in done.stderr


def test_no_command_can_get_at_a_runners_descriptors(anywhere):
    tries = "[n for n in range(3, 40) if os.access(f'/proc/{os.environ[\"RUNNER\"]}/fd/{n}', os.F_OK)]"
    done = anywhere.exec("RUNNER=$PPID " + python(f"print({tries}, sorted(os.listdir('/proc/self/fd')))"))
    assert done.stdout == "[] ['0', '1', '2', '3']\n"


def test_the_kernel_starts_no_denied_program_for_a_script_or_the_loader(anywhere):
    loader = "$(ldd /usr/bin/touch | grep -o '/.*/ld-[^ ]*')"
    for name, line in {
        "one": "/usr/bin/touch made",
        "two": "./one",
        "three": "/usr/bin/git  push ",
        "fine": "/bin/sh",
    }.items():
        anywhere.write(name, f"#!{line}\n").chmod(0o755)
    anywhere.write("four", "#!./hidden\n").chmod(0o755)
    anywhere.host("cp /bin/true hidden")
    expect(
        anywhere,
        *("--deny", "bash:touch", "--deny", "read:hidden"),
        fails=[
            *("./one", "./two", "./four"),
            f"{loader} --argv0 ls /usr/bin/touch made",
            f"cp /usr/bin/touch other; {loader} ./other made",
        ],
        works=["./fine", f"{loader} /usr/bin/echo touch"],
    )
    assert "denied by bash:git push" in anywhere.exec("./three", "--deny", "bash:git push").stderr
    assert not (anywhere.project / "made").exists()


def test_only_the_real_program_passes_on_a_narrower_allow(anywhere):
    anywhere.write("Makefile", "outer:\n\t$(MAKE) inner\ninner:\n\ttrue\n")
    anywhere.write("outer", "make inner")
    anywhere.write("fake/make", "#!/bin/sh\n/usr/bin/make inner").chmod(0o755)
    too_long = "os.execve('/usr/bin/make', ['make', 'outer'], {'A': 'x' * 200000})"
    failing = f"exec({f'try: {too_long}{chr(10)}except OSError: pass'!r})"
    expect(
        anywhere,
        *("--deny", "bash:make", "--allow", "bash:make outer"),
        fails=[
            "exec -a make /bin/sh outer",
            "fake/make outer",
            "mkdir link; ln -s /bin/sh link/make; link/make outer",
            python(f"{failing}; exit(os.system('make inner') != 0)"),
            python(f"{failing}; os.execv('/bin/sh', ['sh', 'outer'])"),
        ],
        works=["make outer", "ln -s /usr/bin/make; ./make outer"],
    )


def test_a_drafts_name_opens_nothing(anywhere):
    anywhere.write(f"secrets/key{DRAFT_SUFFIX}", "canary")
    names = [f"{folder}/.0123456789ab{DRAFT_SUFFIX}" for folder in (".git/hooks", "secrets")]
    denies = ("--deny", "read:secrets/**", "--deny", "write:secrets/**")
    expect(anywhere, *denies, fails=[f"cat secrets/key{DRAFT_SUFFIX}", *(f"touch {name}" for name in names)])
    done = anywhere.run([call("grep", pattern="canary")], *denies)
    assert events(done, "tool_result")[0]["output"].startswith("[No match.]")


def test_ripgrep_reads_past_the_broker_only_for_the_search_tools(anywhere):
    anywhere.write(".env", "canary")
    anywhere.host("ln -s .env link; ln .env twin")
    calls = [call("bash", command="rg -uuu -L canary"), *(call("grep", pattern="can", path=p) for p in (".", "twin"))]
    done = anywhere.run(calls, "--allow", "bash", "--deny", "read:.env")
    assert not any("canary" in result["output"] for result in events(done, "tool_result"))


def test_a_path_that_begins_in_the_system_gains_nothing(anywhere):
    anywhere.write("key.pem", "canary")
    (anywhere.home / "diary").write_text("canary")
    ways = ("/usr/..", "/usr/lib/../..", "/etc/ssl/../..", "/proc/self/root")
    expect(anywhere, fails=[f"cat {way}{anywhere.home}/diary" for way in ways])
    expect(
        anywhere,
        "--deny=read:*.pem",
        fails=[*(f"cat {way}$PWD/key.pem" for way in ways), "ln -s $PWD/key.pem /tmp/$$; cat /tmp/$$"],
        works=["head -c1 $(ls /etc/ssl/certs/*.pem | head -1)"],
    )
