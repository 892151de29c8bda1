import os
import tempfile
from collections import Counter
from pathlib import Path
from zlib import crc32

import pytest

from tests.support import Machine, Place

USER = 4321
USUAL = [Machine(USER), Machine(None, "docker")]  # A workstation and a CI container.
MORE = [*USUAL, Machine(), Machine(USER, "mounts", abi=1)]
ALL = [
    Machine(user, refuse, abi)
    for user in (None, USER)
    for refuse in (None, "docker", "mounts")
    for abi in (None, 1, 2, 4, 6)
]


# The tests of the guarantees, which always run on both usual machines.
GUARANTEES = (*(f"tests/worker/{name}/" for name in ("broker", "confine", "process")), "tests/supervisor/doctor/")
# But for these, whose verdicts the same code gives in both mechanisms.
SAME_IN_BOTH = ("test_obeyed", "test_git_settings", "test_secret_files", "test_ended", "test_inspect", "test_push_deny")
# The tests that always run with all their cases. Among them are those of what earlier releases stored.
STORED = ("tests/supervisor/conversations/test_format.py", "tests/supervisor/settings/test_stored.py")
WHOLE = (*GUARANTEES, *STORED, "tests/test_manual.py", "tests/policy/", "tests/worker/steps/web/")
# Here cases are counted by test, not by file, so that each test runs.
SAFEGUARDS = tuple(
    f"tests/supervisor/{name}"
    for name in (
        *("gate/", "secrets/", "settings/", "system/", "clients/interface/test_prompt.py"),
        *("sandbox/test_git_credentials.py", "sandbox/test_git_obeys.py", "sandbox/test_withheld.py"),
    )
)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="the slow tests too, and every test in both mechanisms")
    parser.addoption("--all-machines", action="store_true", help="the same, with every user and Landlock ABI")


def _is_full(config):
    return config.getoption("--full") or config.getoption("--all-machines")


def _machines(test):
    if test.config.getoption("--all-machines"):
        return ALL
    if test.get_closest_marker("more_machines"):
        return MORE
    if _is_full(test.config) or (test.nodeid.startswith(GUARANTEES) and test.path.stem not in SAME_IN_BOTH):
        return USUAL
    return [USUAL[crc32(test.name.encode()) % len(USUAL)]]  # Half of them in each mechanism, and always the same half.


def pytest_generate_tests(metafunc):
    if "machine" in metafunc.fixturenames:
        metafunc.parametrize("machine", _machines(metafunc.definition), ids=str)


def pytest_collection_modifyitems(items):
    """Starting moh takes most of the suite's time. So by default, only every third case that starts it is run."""
    if any(name.startswith("MOH_") for name in os.environ):  # An opt-in suite was asked for, and must run whole.
        return
    cases = Counter()
    for item in items:
        if "scratch" in item.fixturenames and not item.nodeid.startswith(WHOLE):
            among = item.function if item.nodeid.startswith(SAFEGUARDS) else item.path
            if cases[among] % 3:
                item.add_marker("slow")
            cases[among] += 1


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not _is_full(item.config):
        pytest.skip("slow: pass --full")


@pytest.fixture
def scratch():
    """A folder that is not under /tmp, which the sandbox replaces with its own."""
    with tempfile.TemporaryDirectory(prefix="moh-test-", dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def place(scratch):
    return Place(scratch)


@pytest.fixture
def anywhere(scratch, machine):
    """A Place on each kind of machine in turn."""
    return Place(scratch, machine if os.geteuid() == 0 else machine._replace(user=None))
