"""The worker keeps deadlines and limits while moh is stopped, as by Ctrl+Z."""

import json
import signal
import subprocess
from contextlib import contextmanager

import psutil

from tests.support import call, eventually
from tests.worker.process.test_lifetime import survivors

UNTIL_STOPPED = "touch started; until [ -e stopped ]; do sleep 0.02; done"
# Each refusal is reported, and these are more than the control socket holds.
FLOOD = "for n in $(seq 3000); do : >.git/hooks/$n; done 2>/dev/null"


@contextmanager
def stopped(place, *args):
    """Yields moh, stopped in the midst of UNTIL_STOPPED, and the processes of that runner."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(place.argv(*args), cwd=place.project, env=place.env, **pipes) as moh:
        try:
            eventually((place.project / "started").exists)
            moh.send_signal(signal.SIGSTOP)
            shell = psutil.Process(find_shell(moh))
            runner = [shell, shell.parent()]
            place.write("stopped", "")
            yield moh, runner
        finally:
            moh.kill()


def find_shell(moh):
    """The oldest bash: the others are its children, or wait for a later command."""
    return next(each.pid for each in psutil.Process(moh.pid).children(recursive=True) if is_bash(each))


def is_bash(process):
    try:
        return process.name() == "bash"
    except psutil.NoSuchProcess:
        return False


def continued(moh):
    moh.send_signal(signal.SIGCONT)
    return moh.communicate(timeout=60)[0]


def outputs(printed):
    return [event["output"] for event in map(json.loads, printed.splitlines()) if event["type"] == "tool_result"]


def test_a_command_ends_at_its_timeout_though_its_reports_fill_the_socket(anywhere):
    command = f"echo partial; {UNTIL_STOPPED}; {FLOOD}; sleep 300"
    with stopped(anywhere, "exec", "--allow=bash", "--timeout=2", "--", command) as (moh, runner):
        assert survivors(runner) == []
        assert (continued(moh), moh.returncode) == ("partial\n", 124)


def test_a_command_that_finished_in_time_has_finished_and_the_next_one_runs(anywhere):
    anywhere.record(call("bash", command=f"{UNTIL_STOPPED}; exit 7", timeout=2), call("bash", command="echo next"))
    with stopped(anywhere, "run", "--allow=bash", "go") as (moh, runner):
        assert survivors(runner) == []
        assert outputs(continued(moh)) == ["[Exit code 7.]\n[Files: added started.]", "next\n"]


def test_jobs_and_what_a_command_left_running_end_at_their_timeouts(anywhere):
    anywhere.record(
        call("bash", command="(until [ -e never ]; do sleep 0.1; done) &", timeout=4),
        call("bash", command="(until [ -e stopped ]; do sleep 0.02; done) &", timeout=4),
        call("bash", command=f"{UNTIL_STOPPED}; sleep 300", timeout=3, background=True),
        *(call("job", action="read", id=number, wait=30) for number in (1, 2, 3)),
    )
    with stopped(anywhere, "run", "--allow=bash", "go") as (moh, _):
        assert survivors(list(filter(is_bash, psutil.Process(moh.pid).children(recursive=True)))) == []
        assert outputs(continued(moh))[3:] == [
            "Job 1: ended at its timeout.",
            "Job 2: exited with code 0.",
            "Job 3: ended at its timeout.\n[Files: added started.]",
        ]


def test_a_limit_holds_though_reports_fill_the_socket(anywhere):
    anywhere.configure(sandbox={"limits": {"processes": 40}})
    crowd = "for n in {1..60}; do while ((SECONDS < 30)); do read -t 1 -u 5; done & done"
    anywhere.record(call("bash", command=f"exec 5<> <(:); {UNTIL_STOPPED}; {FLOOD} & read -t 1 -u 5; {crowd}; wait"))
    with stopped(anywhere, "run", "--allow=bash", "go") as (moh, runner):
        assert survivors(runner) == []
        assert "Exit code 137" in outputs(continued(moh))[0]


def test_a_deadline_ends_with_its_command(anywhere):
    anywhere.record(call("bash", command="echo $PPID", timeout=1), call("bash", command="sleep 1.2; echo $PPID"))
    first, second = outputs(anywhere.moh("run", "--allow=bash", "go").stdout)
    assert int(first) == int(second)
