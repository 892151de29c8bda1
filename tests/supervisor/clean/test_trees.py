import os
import subprocess
import sys

import pytest

from moh.supervisor.clean import trees
from moh.supervisor.clean.trees import disk_use, remove_all


def test_a_tree_deeper_than_any_path_or_number_of_descriptors(tmp_path):
    here = os.open(tmp_path, os.O_PATH)
    for _ in range(5000):
        os.mkdir("deep", dir_fd=here)
        here, above = os.open("deep", os.O_PATH, dir_fd=here), here
        os.close(above)
    with open(os.open("file", os.O_WRONLY | os.O_CREAT, dir_fd=here), "wb") as file:
        file.write(os.urandom(1 << 20))
    os.close(here)
    assert disk_use(f"{tmp_path}/deep") >= 1 << 20
    assert remove_all(f"{tmp_path}/deep") is None
    assert not os.listdir(tmp_path)


def test_size_counts_a_file_once_and_no_links_target(tmp_path):
    (top := tmp_path / "top").mkdir()
    (tmp_path / "outside").write_bytes(os.urandom(4 << 20))
    (top / "file").write_bytes(os.urandom(1 << 20))
    os.link(top / "file", top / "again")
    (top / "up").symlink_to("..")
    assert disk_use(str(top)) >> 20 == 1


def test_a_folder_that_is_moved_away_does_not_lead_out(tmp_path, monkeypatch):
    for name in ("top/a/in", "top/b/in", "elsewhere/a/mine", "elsewhere/b/mine"):
        (tmp_path / name).mkdir(parents=True)
    enter = trees._enter

    def enter_and_move(above, name, *more, **options):
        entered = enter(above, name, *more, **options)
        if name in ("a", "b"):
            os.rename(name, tmp_path / "elsewhere/moved", src_dir_fd=above)
        return entered

    monkeypatch.setattr(trees, "_enter", enter_and_move)
    assert "moved" in remove_all(f"{tmp_path}/top").strerror
    assert len(list(tmp_path.glob("elsewhere/*/mine"))) == 2


@pytest.mark.skipif(subprocess.run(["unshare", "-Urm", "true"]).returncode != 0, reason="needs a mount namespace")
def test_a_bind_mount_of_the_same_file_system_is_not_entered(tmp_path):
    for name in ("top/mounted", "top/plain", "mine"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "mine/file").write_bytes(os.urandom(1 << 20))
    code = f"from {trees.__name__} import *; print(disk_use('./top') >> 20, remove_all('./top').strerror)"
    script = 'mount --bind mine top/mounted && "$0" -c "$1"'
    printed = subprocess.check_output(["unshare", "-Urm", "sh", "-c", script, sys.executable, code], cwd=tmp_path)
    assert printed == b"0 Something is mounted there\n"
    assert (tmp_path / "mine/file").exists() and os.listdir(tmp_path / "top") == ["mounted"]
