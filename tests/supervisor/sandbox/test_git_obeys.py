"""What git's settings name in the project is protected, wherever those settings are."""

import pytest

ABOVE = "rm -rf .git; echo {} >moh.json; git init -q .."
SETTINGS = {
    "no repository": 'rm -rf .git; git config --global core.hooksPath "$PWD/tools"',
    "a repository to come": "rm -rf .git; git config --global core.hooksPath tools",
    "hooks of the repository above": f"{ABOVE}; git config core.hooksPath project/tools",
    "a linked hook above": f"{ABOVE}; ln -s ../../project/tools/pre-commit ../.git/hooks/",
    "an include above": f"{ABOVE}; git config include.path ../project/tools/pre-commit",
    "many includes": """for n in $(seq 20); do git config --global includeIf.gitdir:/w$n/.path /a/$n; done
    git config --global include.path "$PWD/tools/pre-commit" """,
    "deep includes": """git config --global include.path 1; for n in $(seq 8); do
    git config -f ~/$n include.path $((n + 1)); done; git config -f ~/9 include.path "$PWD/tools/pre-commit" """,
    "dots after a link": """mkdir -p git ~/.config; ln -s "$PWD/git" ~/.config/git
    git config -f git/config include.path ../tools/pre-commit""",
}


@pytest.mark.parametrize("name", SETTINGS)
def test_what_git_obeys_in_the_project_is_protected(anywhere, name):
    obeyed = anywhere.write("tools/pre-commit", "# old\n")
    anywhere.host(SETTINGS[name])
    done = anywhere.exec("echo new >other; echo '[core] pager = x' >new; mv new tools/pre-commit")
    assert obeyed.read_text() == "# old\n"
    assert "protected" in done.stderr
    assert (anywhere.project / "other").exists()


@pytest.mark.slow
def test_a_large_config_is_read_to_its_end_or_refused(anywhere):
    obeyed = anywhere.write("tools/pre-commit", "# old\n")
    anywhere.host("git config core.hooksPath tools; git remote add origin https://u:canary123456@a.test/r")
    pad = "{ echo '[branch \"b\"]'; yes 'description = x' | head -n 70000; cat .git/config; } >n; mv n .git/config"
    anywhere.host(pad)
    done = anywhere.exec("tail .git/config; echo new >new; mv new tools/pre-commit")
    assert obeyed.read_text() == "# old\n"
    assert "moh_secret_" in done.stdout and "canary" not in done.stdout
    anywhere.host("truncate -s 17M .git/config")
    assert "over 16 MB" in anywhere.exec("true").stderr
