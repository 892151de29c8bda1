"""Finding the project, the user's settings, the flags and the system policy."""

import json
import os

import pytest

from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.settings.folders import folders, private_folder
from moh.supervisor.settings.values import Endpoint, Folders
from moh.worker.protocol.plan import Limits
from tests.supervisor.settings.support import needs_root, rules


def test_the_project_is_the_nearest_marked_folder_or_the_working_one(site):
    site.put({}, "app")
    site.place.host("mkdir -p app/src lib/src; ln -s app/src link")
    found = [site.look(cwd=cwd).project for cwd in ("app/src", "link", "lib/src", "../outside")]
    assert found == [str(site.project / "app")] * 2 + [str(site.project), str(site.place.outside)]
    assert "no such folder" in site.refusal(cwd="missing")


@needs_root
def test_the_search_stops_where_the_owner_changes(site):
    site.put("not even JSON")
    (site.project / "theirs").mkdir()
    os.chown(site.project / "theirs", 12345, 12345)
    assert site.look(cwd="theirs").project == str(site.project / "theirs")


@pytest.mark.parametrize(
    ("cwd", "why"), [("../home", "is your home"), ("..", "contains your home"), ("../moh", "moh's own folders")]
)
def test_a_folder_that_cannot_be_fenced_is_for_yolo_only(site, cwd, why):
    assert why in site.refusal("--auto-accept", cwd=cwd)
    assert site.start("--yolo", cwd=cwd).forbidden_levels == {"normal", "auto-accept"}


def test_own_folders_inside_the_project_get_a_warning(site, monkeypatch):
    monkeypatch.setenv("MOH_HOME", str(site.project / ".moh"))
    assert "moh's own files are inside the project" in site.notices()


def test_a_config_linked_into_the_project_cannot_be_written(site):
    (site.place.moh_home / "config.json").symlink_to(site.place.write("dotfiles/settings.json", "{}"))
    assert site.decide("write:dotfiles/settings.json", "--auto-accept") == "deny"


def test_a_deny_that_names_a_link_holds_for_commands(site):
    for name in ("vault/key", "vault/sub/a.pem", "real.txt", "other.txt"):
        site.place.write(name, name)
    site.place.host("ln -s vault secrets; ln -s real.txt .env; ln -s ../outside ../home/.keys; ln -s /dev/null .npmrc")
    site.put(rules(deny=["read:secrets/**/*.pem", "write:/secrets", "read:.env", "read:.npmrc", "read:~/.keys"]))
    expected = {"read:vault/key": "allow", "write:vault/new": "deny", "read:../outside/note": "deny"}
    assert {action: site.decide(action) for action in expected} == expected
    done = site.place.moh(
        "exec", "--allow=bash", "--", "cat .env secrets/sub/a.pem /dev/null other.txt; touch secrets/new"
    )
    assert done.stdout == "other.txt"
    assert "/dev/null" not in done.stderr
    assert not (site.project / "vault/new").exists()


def test_a_config_that_anyone_can_write_is_refused(site):
    site.place.configure(level="yolo")
    (site.place.moh_home / "config.json").chmod(0o666)
    assert "another user can change" in site.refusal()


def test_the_users_settings(site, monkeypatch):
    monkeypatch.setenv("AGENT", "/run/agent.sock")
    monkeypatch.setenv("EMPTY", "")
    site.place.configure(
        level="auto-accept",
        provider="büro/m",
        fallbacks=["b/vendor/m"],
        endpoints=[{"name": "büro", "type": "replay", "baseUrl": "replies.jsonl", "defaultModel": "m"}],
        sandbox={
            "read": ["~/data", "$EMPTY/"],
            "env": ["A"],
            "sockets": ["$AGENT"],
            "limits": {"memoryMb": 512, "outputMb": 2},
            "waive": ["limits"],
        },
        browser={"chromium": "~/bin/chromium"},
    )
    settings, home = site.start("--env", "B"), site.place.home
    assert (settings.level, settings.provider, settings.fallbacks) == ("auto-accept", "büro/m", ("b/vendor/m",))
    assert settings.endpoints == (Endpoint("büro", "replay", f"{site.place.moh_home}/replies.jsonl", None, "m"),)
    assert (settings.sandbox.read, settings.sandbox.sockets) == ((f"{home}/data",), ("/run/agent.sock",))
    assert (settings.sandbox.env, settings.sandbox.waive) == (("A", "B"), {"limits"})
    assert settings.sandbox.limits == Limits(memory_mb=512, output_mb=2)
    assert settings.chromium == f"{home}/bin/chromium"
    assert "$EMPTY is not set" in settings.notices[0]
    flagged = site.start("--yolo", "--provider", "c/m")
    assert (flagged.level, flagged.provider) == ("yolo", "c/m")


def test_a_value_given_to_env_is_refused_unrepeated(site):
    message = site.refusal("--env", "TOKEN=fake")
    assert "only a variable's name" in message
    assert "fake" not in message


def test_folders_follow_xdg_unless_moh_home_is_set(site, monkeypatch):
    own, home = site.place.moh_home, site.place.home
    assert folders() == Folders(str(own), f"{own}/state", f"{own}/cache")
    monkeypatch.setenv("MOH_HOME", "relative")
    with pytest.raises(UsageError, match="absolute"):
        folders()
    monkeypatch.delenv("MOH_HOME")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", f"{home}/settings")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert folders() == Folders(f"{home}/settings/moh", f"{home}/.local/state/moh", f"{home}/.cache/moh")


def test_a_private_folder_is_closed_to_others(scratch):
    (scratch / "open").mkdir(0o755)
    private_folder(f"{scratch}/open")
    private_folder(f"{scratch}/a/b")
    assert {path.stat().st_mode & 0o777 for path in scratch.rglob("*")} == {0o700}


@needs_root
def test_another_users_folder_is_refused(scratch):
    os.chown(scratch, 12345, 12345)
    with pytest.raises(Failure, match="belongs to another user"):
        private_folder(str(scratch))


def set_policy(site, content):
    site.policy.parent.mkdir(0o755, exist_ok=True)
    site.policy.write_text(content if isinstance(content, str) else json.dumps(content))
    site.policy.chmod(0o644)


@needs_root
def test_a_system_deny_is_final(site):
    set_policy(site, rules(deny=["bash:git push"]))
    assert site.decide("bash:git push origin", "--yolo", "--allow", "bash:git push origin") == "deny"


@needs_root
def test_an_exception_finds_its_deny_among_many_and_one_with_none_is_named(site):
    deny = [*(f"bash:tool{n}" for n in range(30)), "bash:git push", "bash:git", "write:data/**", "net"]
    allow = [*(f"bash:tool{n} build" for n in range(30)), "bash:git status", "edit:data/notes", "net:index.corp"]
    set_policy(site, rules(deny=deny, allow=allow))
    commands = "tool7 build", "tool7 publish", "git status", "git log"
    assert [site.decide(f"bash:{each}", "--allow", "bash") for each in commands] == ["allow", "deny", "allow", "deny"]
    set_policy(site, rules(deny=deny, allow=[*allow, "bash:tool30 build"]))
    assert "permissions.allow[33]: the system policy can only restrict" in site.refusal()


@needs_root
def test_the_system_policy_forbids_levels(site):
    set_policy(site, {"forbidLevels": ["yolo"]})
    assert site.start("--auto-accept").forbidden_levels == {"yolo"}
    assert "Leave out --yolo" in site.refusal("--yolo")
    site.place.configure(level="yolo")
    assert "level: " in site.refusal()


@needs_root
@pytest.mark.parametrize("forbidden", [True, ["network"]])
def test_the_system_policy_forbids_waivers(site, forbidden):
    site.place.configure(sandbox={"waive": ["network"]})
    set_policy(site, {"forbidWaivers": ["limits"]})
    assert site.start().sandbox.waive == {"network"}
    set_policy(site, {"forbidWaivers": forbidden})
    assert "forbids waiving network" in site.refusal()


@needs_root
@pytest.mark.parametrize(
    ("content", "script", "expected"),
    [
        ("{", "", "not JSON"),
        ({"forbidLevel": []}, "", 'Did you mean "forbidLevels"?'),
        ({"forbidWaivers": ["netwrk"]}, "", "true, false or a list"),
        (rules(allow=["bash"]), "", "can only restrict"),
        (rules(allow=["bash"], deny=["bash"]), "", "can only restrict"),
        (rules(allow=["net:index.corp"], deny=["net:private"]), "", 'Add a wider deny, such as "net"'),
        (rules(allow=["read:public/**"], deny=["read:/data/**"]), "", "can only restrict"),
        (rules(allow=["inspect"], deny=["bash", "inspect"]), "", "can only restrict"),
        ({"proxies": ["http://proxy.corp"]}, "", "a host in lower case and a port"),
        ({"sandbox": {"sockets": ["$SSH_AUTH_SOCK"]}}, "", "no variable"),
        ({"sandbox": {"read": ["/data"]}}, "", "unknown key"),
        ({"extensions": [{"name": "a", "command": ["sh", "a.sh"]}]}, "install -m 666 /dev/null a.sh", "a.sh cannot"),
        ({}, "chmod g+w policy.json", "someone other than root"),
        ({}, "chown 12345 policy.json", "someone other than root"),
        ({}, "chmod 1777 .", "someone other than root"),
        ({}, "chown 12345 .", "someone other than root"),
        ({}, "mv policy.json ../outside; chmod 777 ../outside; ln -s ../outside/policy.json", "someone other"),
        ({}, "ln -sf missing policy.json", "cannot read"),
    ],
)
def test_a_broken_or_unsafe_system_policy_stops_moh(site, content, script, expected):
    set_policy(site, content)
    site.place.host(f"cd ../etc; {script}")
    assert expected in site.refusal("--yolo")


@pytest.mark.parametrize("tool", ["bash", "write", "edit"])
def test_an_ask_that_auto_accept_would_pass_over_is_refused(site, tool):
    site.put({"permissions": {"ask": [tool]}})
    assert f'permissions.ask[0]: "{tool}" alone would give way to Auto-accept' in site.refusal()
    site.put({"permissions": {"ask": ["write:**"], "overrides": {"tools": {tool: "ask"}}}})
    assert site.decide("write:a", "--auto-accept") == "ask"


@needs_root
def test_a_system_ask_that_a_users_allow_would_beat_is_refused(site):
    site.policy.parent.mkdir(exist_ok=True)
    site.policy.write_text(json.dumps({"permissions": {"ask": ["net"]}}))
    assert "any user's narrower allow" in site.refusal()
    site.policy.write_text(json.dumps({"permissions": {"ask": ["net:*"]}}))
    assert site.decide("net:example.com:443", "--allow", "net:example.com") == "ask"


def test_an_untrusted_inspect_does_not_beat_the_persons_ask(site):
    site.put(rules(["inspect"]))
    assert site.decide("bash:ls") == "allow"
    site.place.configure(permissions={"overrides": {"tools": {"bash": "ask"}}})
    assert [site.decide("bash:ls", *flags) for flags in ((), ("--allow", "inspect"))] == ["ask", "allow"]
    site.trust()
    assert site.decide("bash:ls") == "allow"
