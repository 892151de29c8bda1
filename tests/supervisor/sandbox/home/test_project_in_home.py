"""Tools that look in each folder above a project come upon the person's own settings, at their real place."""

import pytest

from tests.supervisor.sandbox.test_toolchains import put
from tests.worker.shell import expect

SETTINGS = {".cargo/config.toml": '[registry]\ntoken = "canary"\n', ".yarnrc": 'token "canary"\n'}


@pytest.fixture
def at_home(anywhere):
    anywhere.project = anywhere.project.rename(anywhere.home / "project")
    for name, text in SETTINGS.items():
        put(anywhere.home / name, text)
    return anywhere


@pytest.mark.parametrize("flags", [(), ("--allow", "read:~/**")])
def test_they_can_be_opened_and_hold_no_setting(at_home, flags):
    (at_home.home / ".yarnrc").rename(at_home.home / "linked")
    (at_home.home / ".yarnrc").symlink_to("linked")
    paths = [path for name in SETTINGS for path in (f"../{name}", f"/usr/..{at_home.home}/{name}")]
    works = [f"! test -e {path} || cat {path}" for path in paths]
    expect(at_home, *flags, works=works, fails=[f"grep -v '^#' {path}" for path in paths])


def test_one_that_the_person_lets_in_is_the_real_one(at_home):
    at_home.configure(sandbox={"read": ["~/.yarnrc"]})
    expect(at_home, works=["grep canary ../.yarnrc"])


def test_a_step_that_is_granted_one_gets_the_real_one(at_home):
    path = at_home.home / ".yarnrc"
    done = at_home.exec(f"cat {path}", "--path", f"read:{path}", "--allow", f"read:{path}")
    assert done.stdout == SETTINGS[".yarnrc"], done.stderr
