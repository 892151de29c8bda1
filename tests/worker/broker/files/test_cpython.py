"""CPython's own tests of its system calls, inside and outside. Opt-in: MOH_CPYTHON_TESTS=1.

They run on /usr/bin/python3, whose tests Debian ships as libpython3.N-testsuite.
"""

import os
import re

import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("MOH_CPYTHON_TESTS"), reason="set MOH_CPYTHON_TESTS=1")

SUITES = ("os", "shutil", "posix", "tempfile", "pathlib", "fcntl", "mmap", "signal")
# What may differ, as docs/sandbox.md states.
STATED = {
    "test_signal.StressTest.test_stress_delivery_simultaneous",  # A signal can make a paused `kill` fail with EINTR.
    "test_signal.PidfdSignalTest.test_pidfd_send_signal",
}


def results(xml):
    cases = re.finditer(r'<testcase name="test\.([^"]+)"[^>]*?(?:/>|>(.*?)</testcase>)', xml.read_text(), re.DOTALL)
    return {case[1]: (re.findall(r"<(skipped|failure|error)\b", case[2] or "") or ["ok"])[0] for case in cases}


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_gives_what_it_gives_outside(anywhere, suite):
    command = f"/usr/bin/python3 -B -m test -W --tempdir $PWD/work --junit-xml $PWD/PLACE.xml test_{suite}"
    # In a shell's background job, these tests would inherit an ignored SIGINT.
    anywhere.powerless("env --default-signal " + command.replace("PLACE", "outside"))
    print(anywhere.exec(command.replace("PLACE", "inside"), timeout=None).stderr)
    inside, outside = (results(anywhere.project / f"{where}.xml") for where in ("inside", "outside"))
    assert list(outside.values()).count("ok") > 5
    differing = {name: (was, inside.get(name)) for name, was in outside.items() if inside.get(name) != was}
    assert {name: both for name, both in differing.items() if name not in STATED} == {}
