"""CI does not pass without the browser's tests on a machine that could run them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WITHOUT_PLAYWRIGHT = "import sys, pytest; sys.modules['playwright'] = None; sys.exit(pytest.main(sys.argv[1:]))"


@pytest.mark.parametrize(("installed", "ci", "code"), [(True, "true", 1), (True, "", 0), (False, "true", 0)])
@pytest.mark.slow
def test_a_skipped_browser_test_fails_in_ci_where_chromium_is_installed(tmp_path, installed, ci, code):
    if installed:
        (tmp_path / "chromium").touch(0o755)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_PLAYWRIGHT, "-q", "-x", HERE / "test_runs.py"],
        env=os.environ | {"PATH": str(tmp_path), "CI": ci},
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout
    assert ("CI must run this test" if code else "skipped") in done.stdout
