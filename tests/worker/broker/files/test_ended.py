"""A command that is ended halfway loses nothing of the person's, and leaves git able to go on."""

import pytest

from tests.worker.broker.network.test_conversation import conversation

FILE = ".vscode/settings.json"
EDITED = f"""mkdir .vscode; seq 20 >{FILE}; git add -A; git commit -qm first; git checkout -qb other
sed -i 1s/1/other/ {FILE}; git commit -qam other; git checkout -q main; echo mine >>{FILE}"""
POP = "git stash -q && git checkout -q other && git stash pop"
LEFT = "find . -name '*.lock' -o -name went-on"


@pytest.mark.parametrize(
    ("command", "holder"),
    [
        (POP, f"git diff --quiet && git show stash:{FILE}"),
        ("git checkout --merge other", f"cat {FILE}"),
        ("git commit -qam mine && git merge --no-edit other", f"git diff --quiet HEAD && cat {FILE}"),
        ("git rebase --autostash other", f"git rebase --quit && git show stash:{FILE}"),
    ],
)
def test_a_refused_draft_ends_the_command_and_the_edit_survives(anywhere, command, holder):
    anywhere.host(EDITED)
    done = anywhere.exec(f"{command}; touch went-on")
    assert done.returncode == 126 and "was not saved" in done.stderr, done.stderr
    assert "ended before" not in done.stderr
    assert anywhere.host(holder).endswith("20\nmine\n")
    assert anywhere.host(LEFT) == ""


def test_a_draft_that_is_refused_at_the_steps_end_is_no_success(anywhere):
    anywhere.host(f"{EDITED}; echo new >new")
    assert anywhere.exec(f"cp new {FILE}").returncode == 126
    assert anywhere.host(f"tail -n1 {FILE}") == "mine\n"


def test_with_nobody_to_ask_a_call_that_can_fail_only_fails(anywhere):
    done = anywhere.exec("touch .mcp.json; echo went on")
    assert (done.returncode, done.stdout) == (0, "went on\n") and "blocked writing" in done.stderr


def test_a_no_puts_the_file_back_and_frees_git(anywhere):
    anywhere.host(EDITED)
    with conversation(anywhere) as person:
        assert "request the path" not in person.runs(f"{POP}; touch went-on", (f"change {FILE}", "n"))
        assert anywhere.host(f"git status -s; {LEFT}") == ""
        person.runs("git config core.pager less", ("change .git/config", "n"))
        assert anywhere.host(LEFT) == ""
        person.runs("git stash pop", (f"change {FILE}", "y"))
    assert anywhere.host(f"sed -n '1p;$p' {FILE}") == "other\nmine\n"


@pytest.mark.parametrize("rules", [{"allow": ["inspect"]}, {"allow": ["bash"], "ask": ["edit:a"]}])
def test_an_ended_command_loses_its_own_locks_alone(anywhere, rules):
    anywhere.host("echo a >a; git add a; git commit -qm a; echo b >a; touch .git/theirs.lock")
    anywhere.configure(permissions=rules)
    with conversation(anywhere, allow_bash=False) as person:
        person.type({"command": "git checkout a"})
        person.sees("question")
        person.type("n")
        assert "was ended" in person.sees("result")
        assert anywhere.host(LEFT) == "./.git/theirs.lock\n"


def test_a_lock_stays_if_its_command_ends_by_itself(place):
    assert place.exec("touch .git/index.lock").returncode == 0
    assert place.host(LEFT) == "./.git/index.lock\n"


def test_a_rebase_that_was_ended_can_be_left_as_its_result_says(anywhere):
    anywhere.host(f"{EDITED}; touch .added; git add -A; git commit -qm mine")
    with conversation(anywhere) as person:
        assert "git rebase --quit; git checkout -f" in person.runs("git rebase other", (f"change {FILE}", "n"))
        person.runs("git rebase --quit; git checkout -f main")
    assert anywhere.host(f"git status -sb; tail -n1 {FILE}") == "## main\nmine\n"
