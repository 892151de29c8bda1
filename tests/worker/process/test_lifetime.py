import fcntl
import os
import resource
import signal
import subprocess
import time

import psutil
import pytest

from tests.support import call, events
from tests.worker.shell import expect

ESCAPERS = "(setsid sleep 300 &); (trap '' TERM HUP; nohup sleep 300 &) 2>/dev/null; echo $TMPDIR; sleep 300 | cat"
UNTIL_ASLEEP = "until [ $(</proc/$!/comm) = sleep ]; do sleep 0.01; done"


def started(place):
    argv = place.argv("exec", "--allow", "bash", "--", ESCAPERS)
    env = place.env | {"TMPDIR": str(place.outside)}
    moh = subprocess.Popen(argv, cwd=place.project, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    moh.stdout.readline()
    while sum(each.name() in ("sleep", "cat") for each in psutil.Process(moh.pid).children(recursive=True)) < 4:
        time.sleep(0.02)
    return moh, psutil.Process(moh.pid).children(recursive=True)


def survivors(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while (left := list(filter(running, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_supervisor(anywhere, number):
    moh, processes = started(anywhere)
    with moh:
        moh.send_signal(number)
    assert survivors(processes) == []
    assert os.listdir(anywhere.outside) == []  # Nor does the scratch folder.


@pytest.mark.parametrize("depth", range(4), ids=["reaper", "broker", "spawner", "runner"])
def test_nothing_outlives_any_part_of_the_worker(anywhere, depth):
    moh, processes = started(anywhere)
    ancestors = next(each for each in processes if each.name() == "cat").parents()
    part = ancestors[ancestors.index(psutil.Process(moh.pid)) - 1 - depth]
    with moh:
        part.kill()
        assert survivors(processes) == []
    assert moh.returncode in (125, 128 + signal.SIGKILL)


@pytest.mark.more_machines
def test_commands_signal_and_inspect_each_other_and_nothing_else(anywhere):
    with subprocess.Popen(["sleep", "60"], user=anywhere.machine.user) as bystander:
        pid = bystander.pid
        expect(
            anywhere,
            fails=[
                *(f"kill {pid}", f"cat /proc/{pid}/cmdline", f"renice 5 -p {pid}", f"prlimit -p {pid} --cpu=1"),
                *(
                    f"taskset -p 1 {pid}",
                    f"timeout 5 strace -p {pid}",
                    "kill -0 -- -1",
                    "pkill -0 -f moh.worker.mai[n]",
                ),
                """python3 -c 'import fcntl, termios, pty; fcntl.ioctl(pty.openpty()[1], termios.TIOCSTI, b"x")'""",
            ],
            works=[
                "sleep 9 & renice 5 -p $! && kill $!",
                f"setsid sleep 9 & {UNTIL_ASLEEP}; kill -- -$!",
                "timeout 0.1 sleep 9; [ $? = 124 ]",
            ],
        )
        assert bystander.poll() is None
        bystander.kill()


def test_a_later_command_can_stop_an_earlier_one(anywhere):
    replies = [
        call("bash", command=f"sleep 301 >/dev/null & {UNTIL_ASLEEP}"),
        call("bash", command="pkill -xf 'sleep 301'"),
        call("job", action="read", id=1, wait=20),
    ]
    results = events(anywhere.run(replies, "--allow", "bash"), "tool_result")
    assert results[1]["status"] == "ok"
    assert "exited" in results[2]["output"]


SIGNAL_AS_GO_DOES = """
import errno, os, signal, sys
try:
    signal.pidfd_send_signal(os.pidfd_open(int(sys.argv[1])), signal.SIGTERM)
except OSError as error:
    assert error.errno == errno.ENOSYS
    os.kill(int(sys.argv[1]), signal.SIGTERM)
"""


def test_so_can_a_program_that_prefers_pidfds(anywhere):
    anywhere.write("stop.py", SIGNAL_AS_GO_DOES)
    commands = "sleep 301 >/dev/null & echo $! >pid", "/usr/bin/python3 stop.py $(cat pid)"
    results = events(anywhere.run([call("bash", command=each) for each in commands], "--allow", "bash"), "tool_result")
    assert results[1]["status"] == "ok", results[1]


def test_no_descriptor_is_inherited_even_above_the_limit_on_open_files(anywhere):
    def lower_the_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    with open(anywhere.outside / "file", "w") as file, open(fcntl.fcntl(file, fcntl.F_DUPFD, 500), "w") as high:
        done = anywhere.exec("ls /proc/self/fd", pass_fds=[high.fileno()], preexec_fn=lower_the_limit)
    assert done.stdout.split() == ["0", "1", "2", "3"]


def test_the_finder_is_running_where_reads_are_paused(anywhere):
    """Searches work without it, only slowly, so no other test would miss it."""
    argv = anywhere.argv("exec", "--allow", "bash", "--deny", "read:key", "--", "echo; exec sleep 300")
    with subprocess.Popen(
        argv, cwd=anywhere.project, env=anywhere.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as moh:
        moh.stdout.readline()
        shell = next(each for each in psutil.Process(moh.pid).children(True) if each.name() in ("bash", "sleep"))
        states = [each.status() for each in shell.parent().parent().children()]
        moh.terminate()
    assert len(states) == 2 and psutil.STATUS_ZOMBIE not in states


def test_the_persons_terminal_is_out_of_reach(anywhere):
    master, terminal = os.openpty()
    os.fchown(terminal, anywhere.machine.user or os.getuid(), -1)
    name = os.ttyname(terminal)
    for level in ([], ["--yolo"]):
        expect(anywhere, *level, fails=[f"echo x >{name}", f": <{name}"])
    os.close(master)
    os.close(terminal)
