import os
import tempfile
from pathlib import Path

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


def pytest_addoption(parser):
    parser.addoption("--all-machines", action="store_true", help="every user, mechanism and Landlock ABI")


def pytest_generate_tests(metafunc):
    if "machine" in metafunc.fixturenames:
        usual = MORE if metafunc.definition.get_closest_marker("more_machines") else USUAL
        metafunc.parametrize("machine", ALL if metafunc.config.getoption("--all-machines") else usual, ids=str)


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
