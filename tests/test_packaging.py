"""What gets installed."""

import tarfile
from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_a_wheel_built_from_the_source_archive_holds_all_of_moh_and_nothing_beside_it(tmp_path):
    """That is how `uv build` and `python -m build` make one. A top-level `supervisor` would overwrite supervisord's."""
    (archive,) = SdistBuilder(str(ROOT)).build(directory=str(tmp_path))
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    (wheel,) = WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as built:
        installed = {name for name in built.namelist() if ".dist-info/" not in name}
        (command,) = (name for name in installed if name.endswith(".data/scripts/moh"))
        assert built.read(command) == (ROOT / "bin/moh").read_bytes()
    installed.remove(command)
    patterns = (
        "policy/**/*.py",
        "worker/**/*.py",
        "supervisor/**/*.py",
        "supervisor/sandbox/git_settings/sign",
        "supervisor/sandbox/home/pnpmfile.cjs",
        "docs/*.md",
    )
    assert installed == {f"moh/{path.relative_to(ROOT)}" for pattern in patterns for path in ROOT.glob(pattern)}
