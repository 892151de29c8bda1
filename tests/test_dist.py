"""The wheels of scripts/dist are enough. Opt-in, as building them takes half a minute: MOH_DIST=1."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from moh.worker.confine import kernel
from tests.conftest import USER
from tests.netns import net  # noqa: F401
from tests.support import Machine, Place

pytestmark = pytest.mark.skipif(not os.environ.get("MOH_DIST"), reason="set MOH_DIST=1")

SCRIPTS = Path(__file__).parents[1] / "scripts"
PYTHON = "/usr/bin/python3"  # One that an ordinary user can reach.
INSTALLS = {  # Each leaves .venv/bin/moh, where the demo looks.
    "pip": 'python3 -m venv .venv && .venv/bin/pip install --no-index --find-links "$WHEELS" "$WHEELS"/moh-*.whl',
    "pipx": "PIPX_BIN_DIR=$PWD/.venv/bin PYTHONPATH=$WHEELS/pipx python3 -m pipx install"
    ' --pip-args="--no-index --find-links=$WHEELS" "$WHEELS"/moh-*.whl',
    "uv": 'UV_TOOL_BIN_DIR=$PWD/.venv/bin ./uv tool install --no-index --find-links "$WHEELS" "$WHEELS"/moh-*.whl',
}


@pytest.fixture(scope="module")
def wheels():
    with TemporaryDirectory(prefix="moh-test-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        subprocess.run([SCRIPTS / "dist", folder], env=os.environ | {"PYTHON": PYTHON}, check=True)
        subprocess.run([sys.executable, "-m", "pip", "install", "--target", f"{folder}/pipx", "pipx"], check=True)
        yield folder


@pytest.fixture
def bare(net, scratch):  # noqa: F811
    """An ordinary user's place, with no network, and an empty file for each thing that the wheels do without."""
    (empty := scratch / "empty").touch()
    patterns = ("bin/rg", "bin/cc", "bin/gcc", "bin/clang", "lib/*/libseccomp.so.2", "lib/*/libcap.so.2")
    for path in {path.resolve() for pattern in patterns for path in Path("/usr").glob(pattern)}:
        kernel.attach_mount(kernel.clone_mount(empty, read_only=True), str(path))
    place = Place(scratch)
    place.machine = Machine(USER)
    place.env["PATH"] = "/usr/bin"
    return place


@pytest.mark.parametrize("installer", INSTALLS)
def test_an_ordinary_user_installs_and_runs_the_demo(wheels, bare, installer):
    bare.env["WHEELS"] = wheels
    shutil.copy(Path(sys.executable).with_name("uv"), bare.project)
    shutil.copytree(SCRIPTS, bare.project / "scripts")
    bare.write("scripts/setup", "#!/bin/sh\n")
    bare.host("for program in cc gcc rg; do if $program --version; then exit 1; fi; done")
    bare.host(INSTALLS[installer])
    said = bare.host("scripts/demo")
    for expected in ("✓ grep", "✕ blocked reading .env", "✓ The tests pass.", "✓ Every file is back"):
        assert expected in said
