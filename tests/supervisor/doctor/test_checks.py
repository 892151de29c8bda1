"""What `moh doctor` says of the settings, the system policy, ripgrep and the model's key."""

import json
import subprocess

import pytest

from moh.supervisor.arguments import parse
from moh.supervisor.doctor.checks import run_checks
from moh.supervisor.providers.services import SERVICES


@pytest.fixture
def checks(place, monkeypatch):
    for name in (key for service in SERVICES.values() for key in service.keys):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "MOH_HOME"):
        monkeypatch.setenv(name, place.env[name])
    monkeypatch.chdir(place.project)
    return lambda: {check.name: check for check in run_checks(parse(["doctor"]))}


def test_the_key_is_that_of_the_chosen_route_and_is_not_shown(checks, place, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-4f9a1c77")
    assert checks()["model"].status == "ok" and "OPENAI_API_KEY" in checks()["model"].detail
    assert "4f9a1c77" not in str(checks())
    for config in ({"provider": "anthropic"}, {"provider": "openai", "fallbacks": ["anthropic"]}):
        place.configure(**config)
        assert checks()["model"].status == "warning" and "ANTHROPIC_API_KEY is not set" in checks()["model"].detail


def test_the_users_and_the_projects_files_are_read_and_nothing_is_remembered(checks, place):
    place.write("moh.json", '{"provider": "openai"}')
    assert "Ignored until `moh trust`" in checks()["settings"].notices[0]
    assert not (place.moh_home / "state").exists()
    place.configure(levle="yolo")
    assert checks()["settings"].status == "error" and "config.json, line 1, levle" in checks()["settings"].detail


def test_in_the_root_folder_as_when_an_image_is_built(checks, monkeypatch):
    monkeypatch.chdir("/")
    assert [check.status for check in checks().values()] == ["ok", "ok", "ok", "warning"]


def test_with_no_key_in_the_home_folder_it_passes_and_prints_as_it_goes(place):
    with subprocess.Popen(
        place.argv("doctor"), cwd=place.home, env=place.env, stdout=subprocess.PIPE, bufsize=0
    ) as run:
        printed = b""
        while b"unprivileged" not in printed:
            more = run.stdout.read(1 << 16)
            assert more, printed
            printed += more
        assert b"inspect" not in printed and b"inspect" in run.stdout.readall()
    assert run.returncode == 0
    assert [line[:10].strip() for line in printed.decode().split("\n")[:4]] == [
        *("✓ policy", "✓ settings", "✓ ripgrep", "! model")
    ]


@pytest.mark.slow
def test_broken_settings_are_wrong_use_and_the_guarantees_are_still_tried(place):
    place.write("moh.json", "{")
    done = place.moh("doctor", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 2 and all(each["holds"] for each in report["guarantees"])
    assert [each["name"] for each in report["checks"] if each["status"] == "error"] == ["settings"]
