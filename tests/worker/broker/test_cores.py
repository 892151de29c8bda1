import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from moh.worker.broker.cores import Cores
from moh.worker.broker.threads import background

ALL = os.sched_getaffinity(0)


@pytest.fixture
def caller():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.setattr(Cores, "_is_one_idle", lambda _: True)
    yield Cores()
    os.sched_setaffinity(0, ALL)


def test_both_share_one_core_meanwhile_and_get_their_own_back(cores, caller, monkeypatch):
    own = cores.hold(caller)
    assert len(os.sched_getaffinity(0)) == 1
    assert os.sched_getaffinity(caller) == os.sched_getaffinity(0)
    cores.release(caller, own)
    assert os.sched_getaffinity(caller) == ALL

    later = time.monotonic() + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    cores.tick()
    assert os.sched_getaffinity(0) == ALL


def test_a_caller_keeps_the_core_that_it_chose(cores, caller):
    for core in ALL:
        os.sched_setaffinity(caller, {core})
        own = cores.hold(caller)
        assert os.sched_getaffinity(caller) == {core}
        assert own in (None, {core})


def test_a_caller_with_other_threads_is_left_alone(cores, caller):
    assert cores.hold(caller)
    with ThreadPoolExecutor() as pool:
        assert not cores.hold(pool.submit(os.getpid).result())


def test_the_brokers_other_threads_are_not_held(cores, caller):
    assert cores.hold(caller)
    seen = SimpleQueue()
    background(lambda: seen.put((cores.hold(caller), os.sched_getaffinity(0))))
    assert seen.get() == (None, ALL)
