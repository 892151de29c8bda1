"""`moh wrap` with no terminal: rules, undo, homes, and what an agent is given. Shell scripts stand for the agents."""

import json

import pytest

from moh.policy.secrets import placeholder
from tests.netns import PRIVATE, net  # noqa: F401

KEY = "sk-ant-Zq81mPw04LxT7vBn52Ks"


def at_home(place, name, text):
    (path := place.home / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def agent(place, name, script, *flags, folder=".local/bin"):
    at_home(place, f"{folder}/{name}", f"#!/bin/bash\n{script}").chmod(0o755)
    return place.moh("wrap", *flags, "--", name)


def test_it_needs_no_rule_and_is_one_turn(anywhere):
    anywhere.write("kept", "before\n")
    done = anywhere.moh("wrap", "--", "sh", "-c", "cat > kept; echo new > made; echo out; exit 3", input="after\n")
    assert (done.returncode, done.stdout) == (3, "out\n")
    assert "+after" in anywhere.moh("diff").stdout
    assert "cat > kept" in anywhere.moh("audit").stdout
    assert anywhere.moh("undo").returncode == 0
    assert anywhere.host("ls; cat kept") == "kept\nbefore\n"


def test_what_would_ask_fails_and_the_program_goes_on(anywhere):
    anywhere.write(".env", "PASSWORD=hunter2hunter2\n")
    anywhere.configure(permissions={"ask": ["bash:touch", "write:asked"], "overrides": {"tools": {"bash": "ask"}}})
    done = agent(anywhere, "tool", "cat .env; touch made; echo > asked; git config core.pager x; echo went on")
    assert (done.returncode, done.stdout) == (0, "went on\n")
    assert anywhere.host("ls") == ""
    listed = done.stderr[done.stderr.index("moh: ") :]
    assert all(text in listed for text in ("--allow read:.env", "bash:touch", "write:asked", ".git/config")), listed


def test_a_login_lasts_and_is_kept_from_other_commands(anywhere):
    path = agent(anywhere, "pi", "echo token > ~/login; echo ~/login").stdout.strip()
    assert agent(anywhere, "pi", "cat ~/login").stdout == "token\n"
    for done in (anywhere.exec(f"cat ~/login {path}"), agent(anywhere, "codex", f"cat ~/login {path}")):
        assert (done.returncode, done.stdout) == (1, "")


def test_the_other_homes_are_hidden_where_the_cache_is_in_the_project(place):
    place.env["MOH_HOME"] = str(place.project / "moh")
    path = place.exec("echo token > ~/login; echo ~/login").stdout.strip()
    assert agent(place, "pi", f"cat {path}; echo own > ~/file; cat ~/file").stdout == "own\n"


def test_settings_apply_without_their_credentials(anywhere):
    env = {"ANTHROPIC_API_KEY": KEY, "DB_PASSWORD": "short", "MAX_THINKING_TOKENS": "9000", "OTHER": f"x {KEY}"}
    at_home(anywhere, ".claude/settings.json", json.dumps({"model": "opus", "env": env}))
    at_home(anywhere, ".claude.json", json.dumps({"theme": "light", "primaryApiKey": KEY, "oauthAccount": {"a": "b"}}))
    at_home(anywhere, ".claude/CLAUDE.md", '"Be brief."')
    login = at_home(anywhere, ".claude/.credentials.json", KEY)
    done = agent(
        anywhere, "claude", f"cd; for f in .claude/* .claude/.c* .claude.json {login}; do cat $f; done | tr -d ' \n'"
    )
    assert done.stdout == (
        '"Bebrief."{"model":"opus","env":{"MAX_THINKING_TOKENS":"9000","OTHER":"x[redacted]"}}{"theme":"light"}'
    )
    assert "env.DB_PASSWORD" in done.stderr


def test_an_address_keeps_only_the_name_of_an_ssh_account(place):
    logins = ["git+ssh://git", "ssh://me:hunter2", "https://short"]
    at_home(place, ".claude/settings.json", json.dumps({"args": [f"{login}@a.test/b" for login in logins]}))
    kept = ["git+ssh://git@a.test/b", "ssh://[redacted]@a.test/b", "https://[redacted]@a.test/b"]
    assert json.loads(agent(place, "claude", "cat ~/.claude/settings.json").stdout) == {"args": kept}


def test_the_variables_that_choose_a_model_or_turn_off_telemetry_apply(place):
    place.env |= {"ANTHROPIC_MODEL": "local", "DISABLE_TELEMETRY": "1", "ANTHROPIC_CUSTOM_HEADERS": f"X: {KEY}"}
    assert (
        agent(place, "claude", "echo $ANTHROPIC_MODEL $DISABLE_TELEMETRY $ANTHROPIC_CUSTOM_HEADERS").stdout
        == "local 1\n"
    )


def test_a_setting_changed_inside_lasts_until_the_persons_own_changes(place):
    place.env["XDG_CONFIG_HOME"] = str(place.home / "moved")
    at_home(place, "moved/opencode/opencode.jsonc", '{"model": "a//b", // mine\n "apiKey": "{env:MY_KEY}",}')
    show = "cat ~/.config/opencode/opencode.jsonc"
    first = agent(place, "opencode", f"{show}; echo inside > ~/.config/opencode/opencode.jsonc")
    assert json.loads(first.stdout) == {"model": "a//b", "apiKey": "{env:MY_KEY}"}
    assert agent(place, "opencode", show).stdout == "inside\n"
    at_home(place, "moved/opencode/opencode.jsonc", '{"model": "c"}')
    assert json.loads(agent(place, "opencode", show).stdout) == {"model": "c"}


@pytest.mark.parametrize("on_path", [False, True])
def test_an_agent_is_found_with_its_installation(anywhere, on_path):
    at_home(anywhere, ".claude/local/node_modules/part", "found")
    if on_path:
        anywhere.env["PATH"] += f":{anywhere.home}/.claude/local"
    done = agent(anywhere, "claude", 'cat "${0%/*}/node_modules/part"', folder=".claude/local")
    assert done.stdout == "found", done.stderr


def test_the_key_goes_to_the_base_url_and_a_deny_holds(net, place):  # noqa: F811
    site = net.web(PRIVATE, 8080, name="models.test")
    place.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": "http://models.test:8080", "OPENAI_API_KEY": KEY}
    script = "echo $ANTHROPIC_API_KEY $OPENAI_API_KEY; "
    script += 'curl -so /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL'
    assert agent(place, "claude", script).stdout == placeholder("ANTHROPIC_API_KEY") + "\n"
    assert agent(place, "claude", script, "--deny=net").returncode
    assert [request.headers["x-api-key"] for request in site.requests] == [KEY]


def test_a_base_url_with_a_login_is_refused(place):
    place.env["OPENAI_BASE_URL"] = "https://me:hunter2@models.test"
    done = agent(place, "codex", "echo ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert "OPENAI_BASE_URL" in done.stderr and "hunter2" not in done.stderr


def test_codex_is_logged_in_with_the_placeholder_unless_it_has_a_login(place):
    place.env["OPENAI_API_KEY"] = KEY
    first = agent(place, "codex", "cd ~/.codex; cat auth.json; rm auth.json; echo own > auth.json")
    assert json.loads(first.stdout)["OPENAI_API_KEY"] == placeholder("OPENAI_API_KEY")
    assert agent(place, "codex", "cat ~/.codex/auth.json").stdout == "own\n"
    del place.env["OPENAI_API_KEY"]
    assert agent(place, "codex", "cat ~/.codex/auth.json").stdout == "own\n"


def test_a_burst_of_refusals_is_on_record_and_hides_no_later_one(place):
    done = agent(place, "tool", "touch no{1..300} no1 2>/dev/null; rm x", "--deny=write:no*", "--deny=bash:rm")
    assert "blocked starting `rm x`" in done.stderr
    assert done.stderr.count("blocked writing") == 20 and "280 more" in done.stderr
    assert place.moh("audit").stdout.count("blocked by the sandbox") == 301


def test_saving_its_own_settings_fails_and_the_agent_goes_on(anywhere):
    local = anywhere.write(".claude/settings.local.json", "{}")
    done = agent(anywhere, "claude", f"echo new > {local} || echo failed; touch made; echo went on")
    assert (done.returncode, done.stdout, local.read_text()) == (0, "failed\nwent on\n", "{}")
    assert "settings.local.json: protected" in done.stderr


def test_git_and_husky_still_write_what_is_known(anywhere):
    anywhere.write(".husky/_/h", "same\n")
    anywhere.host("mkdir .claude; for v in 1 2; do echo $v > .claude/settings.json; git add .; git commit -qm $v; done")
    done = agent(anywhere, "claude", "git checkout -q HEAD~ && echo same > .husky/_/h && cat .claude/settings.json")
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


def test_a_stock_word_for_a_key_is_passed_as_it_is(place):
    place.env |= {"ANTHROPIC_AUTH_TOKEN": "ollama", "ANTHROPIC_API_KEY": "x"}
    assert agent(place, "claude", "echo $ANTHROPIC_AUTH_TOKEN $ANTHROPIC_API_KEY").stdout == "ollama x\n"
