import os
import threading

from moh.supervisor.sandbox import survey


def test_a_search_made_ahead_leaves_a_step_only_what_has_changed_since(tmp_path, monkeypatch):
    for number in range(300):
        (tmp_path / f"project/{number}").mkdir(parents=True)
    found, saved, listed = survey.Survey(f"{tmp_path}/project", f"{tmp_path}/cache"), threading.Event(), []
    monkeypatch.setattr(found, "_save", saved.set)
    found.start()
    assert saved.wait(30)
    found.update()
    (tmp_path / "project/7/.env").touch()
    monkeypatch.setattr(os, "scandir", lambda path, real=os.scandir: listed.append(path) or real(path))
    found.update()
    found.close()
    assert found.files == [f"{tmp_path}/project/7/.env"]
    assert set(listed) == {f"{tmp_path}/project/7"}
