"""Each runaway also has a bound of its own, far past the limit, in case the limit fails."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from moh.worker.confine import kernel
from moh.worker.confine.landlock import SCOPE_ABI
from tests.support import Place, call, events

STORM = 'storm() { [ $1 = 0 ] && exec sleep 30; storm $(($1 - 1)) & setsid bash -c "storm $(($1 - 1))"; wait; }'
SPINNERS = "for n in $(seq 150); do setsid bash -c 'while ((SECONDS < 10)); do :; done' & done; wait"
RUNAWAYS = [
    ("processes", SPINNERS),
    ("processes", f"{STORM}; export -f storm; storm 9"),
    ("processes", "/usr/bin/python3 -c 'import threading as t, time; [t.Timer(30, id).start() for _ in range(300)]'"),
    (
        "memoryMb",
        "/usr/bin/python3 -c 'import time; held = [bytearray(b\"x\" * 2**20) for _ in range(500)]; time.sleep(30)'",
    ),
    ("scratchMb", "f=$(mktemp); exec >$f; rm $f; head -c 60M /dev/zero; sleep 30"),
    ("scratchMb", "for n in $(seq 100); do head -c 1M /dev/zero >/tmp/part-$$-$n; done; sleep 30"),
    ("outputMb", "yes | head -c 1G"),
]


def test_a_runaway_ends_at_its_limit_and_the_conversation_goes_on(anywhere):
    anywhere.configure(sandbox={"limits": {"memoryMb": 200, "processes": 100, "scratchMb": 20, "outputMb": 5}})
    steps = [call("bash", command=command) for _, command in RUNAWAYS]
    done = anywhere.run(
        [*steps, call("bash", command="rm /tmp/part-*-*; ps -eo comm= | grep -c sleep")], "--allow", "bash"
    )
    *ended, last = events(done, "tool_result")
    for (limit, _), result in zip(RUNAWAYS, ended, strict=True):
        assert result["status"] == "error" and f"sandbox.limits.{limit}" in result["output"], result
    assert last["output"].splitlines()[-2] == "0"
    assert done.returncode == 0


EATER = """
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
void *eat(void *_) { usleep(50000); memset(malloc(200 << 20), 1, 200 << 20); sleep(10); exit(0); }
int main(int count, char **_) {
    pthread_t eater;
    pthread_create(&eater, 0, eat, 0);
    if (count > 1) pthread_exit(0);
    pause();
}
"""


def test_memory_counts_where_a_plain_look_at_the_process_misses_it(anywhere):
    anywhere.write("eater.c", EATER)
    anywhere.host("gcc -static -pthread eater.c -o eater; install -m 111 eater unreadable")
    anywhere.configure(sandbox={"limits": {"memoryMb": 60}})
    commands = [
        "./eater without-its-first-thread",
        "./unreadable",
        "/usr/bin/python3 -c 'import os, time; os.posix_fallocate(os.memfd_create(\"m\"), 0, 2**27); time.sleep(10)'",
        "head -c 200M /dev/zero >/dev/shm/moh-test-$$; sleep 10",
    ]
    steps = [call("bash", command=command) for command in (*commands, "sleep 0.3")]
    *ended, last = events(anywhere.run(steps, "--allow", "bash"), "tool_result")
    assert ["sandbox.limits.memoryMb" in result["output"] for result in ended] == [True] * len(commands)
    assert "memoryMb" not in last["output"]


def test_one_endless_file_in_the_project_is_stopped(place):
    place.configure(sandbox={"limits": {"scratchMb": 1}})
    done = place.exec("head -c 1G /dev/zero >big")
    assert done.returncode != 0 and "scratchMb" in done.stderr
    assert (place.project / "big").stat().st_size < 300 << 20


def test_a_project_and_a_home_under_tmp_are_not_scratch(machine):
    with tempfile.TemporaryDirectory(prefix="moh-test-", dir="/tmp") as folder:
        place = Place(Path(folder), machine if os.geteuid() == 0 else machine._replace(user=None))
        (place.outside / "data").write_bytes(bytes(3 << 20))
        place.configure(sandbox={"limits": {"scratchMb": 2}, "read": [str(place.outside / "data")]})
        done = place.exec("head -c 3M /dev/zero | tee ~/cache >built; sleep 0.5")
        assert done.returncode == 0, done.stderr
        assert "scratchMb" in place.exec("head -c 3M /dev/zero >$(mktemp); sleep 30").stderr


@pytest.mark.skipif(os.geteuid(), reason="mounts a small file system")
def test_a_small_tmpdir_limits_only_what_lies_in_it(anywhere):
    def with_small_tmpdir(command):
        mounting = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs -o size=8m tmpfs "$TMPDIR"; exec "$@"', "sh"]
        argv = [*mounting, *anywhere.argv("exec", "--allow", "bash", "--", command)]
        env = anywhere.env | {"TMPDIR": str(anywhere.outside)}
        return subprocess.run(argv, cwd=anywhere.project, env=env, capture_output=True, text=True, input="", timeout=60)

    anywhere.configure(sandbox={"limits": {"undoMb": 1}})
    anywhere.host("truncate -s 400M big; head -c 6M /dev/zero >old")
    done = with_small_tmpdir("echo more >>big && exec <old && rm old && sleep 0.5")
    assert done.returncode == 0, done.stderr
    assert (anywhere.project / "big").stat().st_size == (400 << 20) + 5
    assert "scratchMb" in with_small_tmpdir("head -c 6M /dev/zero >$(mktemp); sleep 30").stderr


@pytest.mark.skipif(os.cpu_count() > 16, reason="a crowd is too many processes here")
@pytest.mark.slow
def test_on_a_busy_host_only_a_jail_that_storms_is_stopped(anywhere):
    one_core = min(os.sched_getaffinity(0))
    crowd = f"for n in $(seq {40 * os.cpu_count()}); do chrt -i 0 taskset -c {one_core} yes >/dev/null & done"
    listen = "trap 'exit 7' CONT"  # The signal may come more than once.
    with subprocess.Popen(
        ["bash", "-c", f"{crowd}; echo; read; kill $(jobs -p); wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as host:
        host.stdout.readline()
        assert anywhere.exec(f"{listen}; sleep 0.5; echo undisturbed").stdout == "undisturbed\n"
    if anywhere.namespaces or min(kernel.landlock_abi(), anywhere.machine.abi or SCOPE_ABI) >= SCOPE_ABI:
        assert anywhere.exec(f"{listen}; {crowd}; sleep 20 & wait $!").returncode == 7
