import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from moh.worker.broker.cores import Cores


@pytest.fixture
def caller():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


def test_both_share_one_core_meanwhile_and_get_their_own_back_after_a_failure(caller):
    before = os.sched_getaffinity(0)

    def work():
        assert os.sched_getaffinity(caller) == os.sched_getaffinity(0)
        assert len(os.sched_getaffinity(0)) == 1
        raise FileNotFoundError

    with pytest.raises(FileNotFoundError):
        Cores().on_one(caller, work)
    assert os.sched_getaffinity(caller) == os.sched_getaffinity(0) == before


def test_a_caller_keeps_the_core_that_it_chose(caller):
    for core in os.sched_getaffinity(0):
        os.sched_setaffinity(caller, {core})
        assert Cores().on_one(caller, lambda: os.sched_getaffinity(caller)) == {core}
        assert os.sched_getaffinity(caller) == {core}


def test_a_caller_with_other_threads_is_left_alone(caller, monkeypatch):
    monkeypatch.setattr(Cores, "_is_one_idle", lambda _: True)
    with ThreadPoolExecutor() as pool:
        assert not pool.submit(Cores().helps, os.getpid()).result()
    assert Cores().helps(caller)
