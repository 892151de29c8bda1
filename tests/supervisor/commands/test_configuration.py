"""`moh check`, `rules`, `trust`, `schema` and `completion`, through the real program."""

import json
import os
import pty
import subprocess

import pytest

from tests.supervisor.settings.support import rules

EXAMPLE = """\
# moh.json: git may be inspected, secrets/ is off limits
{
  "permissions": {
    "overrides": {
      "bashAllow": [["git", "status"], ["git", "diff"]],
      "bashDeny": [["git", "push"]],
      "pathDeny": ["secrets/**"]
    }
  }
}
"""
PRIVATE = json.dumps(rules(allow=["net:private"]))


def decision(place, action, *flags):
    done = place.moh("check", "--json", *flags, action)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["decision"]


@pytest.mark.parametrize(
    ("text", "flags", "action", "expected"),
    [
        (EXAMPLE, [], "bash:git diff HEAD", "allow"),
        (EXAMPLE, ["--ignore-project-allows"], "bash:git diff HEAD", "ask"),
        (EXAMPLE, [], "read:secrets/key", "deny"),
        (EXAMPLE, [], "read:docs/to-key", "deny"),
        (EXAMPLE, ["--yolo"], "bash:git push", "deny"),
        (json.dumps(rules(allow=["bash:git push origin"])), ["--deny=bash:git push"], "bash:git push origin x", "deny"),
        (PRIVATE, [], "net:10.1.2.3:80", "deny"),
        ("{}", ["--auto-accept"], "bash:make", "allow"),
        ("{}", ["--auto-accept"], "write:../outside/note", "ask"),
        ("{}", ["--yolo"], "write:../outside/note", "allow"),
    ],
)
def test_verdicts(place, text, flags, action, expected):
    place.write("moh.json", text)
    place.host("mkdir secrets docs; touch secrets/key; ln -s ../secrets/key docs/to-key")
    assert decision(place, action, *flags) == expected


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("{}", ["--allow=write:../outside/**", "write:src/a.py"], "a write outside the project"),
        ("{}", ["--deny=shell:ls", "bash:ls"], "--deny: bad rule 'shell:ls'"),
        ("{}", ["git status"], "bad action"),
        (EXAMPLE.replace("pathDeny", "pathdeny"), ["bash:ls"], "moh.json, line 7"),
    ],
)
def test_wrong_use_exits_2_with_no_verdict(place, text, words, expected):
    place.write("moh.json", text)
    done = place.moh("check", "--json", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert expected in done.stderr


def test_check_names_the_rule_and_its_file(place):
    path = place.write("moh.json", EXAMPLE)
    verdict = json.loads(place.moh("check", "--json", "bash:git push -f").stdout)
    assert list(verdict) == ["decision", "rule", "source", "reason"]
    assert (verdict["rule"], verdict["source"]) == ("bash:git push", str(path))
    assert "--allow 'bash:npm test'" in place.moh("check", "bash:npm test").stdout


def test_rules_are_listed_under_their_sources(place):
    path = place.write("moh.json", EXAMPLE)
    place.configure(**rules(deny=["read:.env"]))
    listed = place.moh("rules", "--allow", "bash:ls").stdout
    assert f"{place.moh_home}/config.json\n  deny   read:.env\n\nflag\n  allow  bash:ls\n" in listed
    assert f"{path} (not trusted)\n  deny   bash:git push\n" in listed
    first = json.loads(place.moh("rules", "--json").stdout)[0]
    assert first == {"effect": "deny", "rule": "read:.env", "source": f"{place.moh_home}/config.json", "origin": "user"}


def test_a_projects_env_file_does_not_move_the_settings(place):
    place.write(".env", f"MOH_HOME={place.project}/.moh\nXDG_CONFIG_HOME={place.project}\n")
    for folder in (".moh", "moh"):
        place.write(f"{folder}/config.json", '{"level": "yolo"}')
    del place.env["MOH_HOME"]
    assert decision(place, "bash:make") == "ask"


def test_trust_needs_yes_in_a_script_and_shows_text_as_text(place):
    place.write(
        "moh.json", json.dumps(rules(allow=["net:private"], extensions=[{"name": "x", "command": ["\x1b[2J"]}]))
    )
    refused = place.moh("trust", input="y\n")
    assert refused.returncode == 2
    assert "Past the fence:\n  allow  net:private\n  extension x: runs '\\x1b[2J'\n" in refused.stdout
    assert "beats a wider deny or ask of your own" in refused.stdout
    assert "open even if its address is private" in refused.stdout
    assert decision(place, "net:10.1.2.3:80") == "deny"
    assert place.moh("trust", "--yes").returncode == 0
    assert decision(place, "net:10.1.2.3:80") == "allow"
    assert place.host("git status --short") == "?? moh.json\n"


@pytest.mark.parametrize(("answer", "code", "expected"), [(b"y\n", 0, "allow"), (b"\n", 1, "deny")])
def test_trust_asks_on_a_terminal_about_the_text_it_showed(place, answer, code, expected):
    place.write("moh.json", PRIVATE)
    keys, terminal = pty.openpty()
    os.write(keys, b"y\n")  # Typed ahead.
    pipes = {"stdin": terminal, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(place.argv("trust"), cwd=place.project, env=place.env, **pipes) as asking:
        assert asking.stderr.read(11) == b"Trust this?"
        place.write("moh.json", PRIVATE + "# swapped")
        os.write(keys, answer)
        assert asking.wait(30) == code
    os.close(keys)
    os.close(terminal)
    assert decision(place, "net:10.1.2.3:80") == "deny"
    place.write("moh.json", PRIVATE)
    assert decision(place, "net:10.1.2.3:80") == expected


def test_the_schema_describes_the_keys(place):
    schema = json.loads(place.moh("schema").stdout)
    overrides = schema["properties"]["permissions"]["properties"]["overrides"]
    assert set(overrides["properties"]) == {"bashAllow", "bashDeny", "pathAllow", "pathDeny", "tools"}
    assert overrides["additionalProperties"] is False
    assert schema["properties"]["endpoints"]["items"]["required"] == ["name", "type"]
    assert all(key["description"] for key in schema["properties"].values())


def test_bash_completes_commands_flags_pages_and_folders(place):
    cases = {"tr": "trust", "run --ign": "--ignore-project-allows", "manual we": "web", "run --cwd /et": "/etc"}
    script = place.moh("completion", "bash").stdout
    for typed in cases:
        script += f'COMP_WORDS=(moh {typed}); COMP_CWORD={len(typed.split())}; _shtab_moh; echo "${{COMPREPLY[@]}}"\n'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout.split() == [*cases.values()]


@pytest.mark.parametrize(
    ("path", "who"),
    [
        (".vscode/tasks.json", "another program"),
        (".claude/settings.json", "another program"),
        ("moh.json", "git or moh"),
    ],
)
def test_a_protected_file_is_put_down_to_whoever_obeys_it(place, path, who):
    assert f"changes what {who} obeys" in place.moh("check", f"write:{path}").stdout
    assert f"{who} obeys that path" in place.moh("check", "--allow", f"write:{path}", "read:a").stderr
