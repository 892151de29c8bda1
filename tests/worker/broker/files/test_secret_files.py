"""Files that usually hold secrets ask before a command or a tool reads them."""

import json

import pytest

from tests.supervisor.agent.tools.using import bash, edit, glob, grep, in_turn, read, results, write
from tests.worker.broker.network.test_conversation import conversation
from tests.worker.shell import expect

KEY = "-----BEGIN PRIVATE KEY-----\nhunter2\n"
PROJECT = """
printf '.env\n.env*.local\n' > .gitignore; echo A=sample > .env.example; echo 'text' > notes
git add -A; git commit -qm first; echo A=hunter2 > .env
"""


def decision(place, action, *flags, **options):
    return json.loads(place.moh("check", "--json", *flags, action, **options).stdout)["decision"]


@pytest.mark.parametrize(
    ("action", "flags", "expected"),
    [
        ("read:.env", [], "ask"),
        ("edit:.env", ["--auto-accept"], "ask"),
        ("write:.env", ["--auto-accept"], "ask"),
        ("bash:cat < .env", ["--auto-accept"], "ask"),
        ("bash:echo B=1 >> .env", ["--auto-accept"], "allow"),
        ("read:.env", ["--yolo"], "allow"),
        ("read:.env", ["--allow=read:.env"], "allow"),
        ("read:src/.env", ["--allow=read:**/.env*"], "allow"),
        ("read:src/.env", ["--allow=read", "--allow=read:**", "--allow=read:src/**", "--allow=read:src/*"], "ask"),
        ("read:src/.env", ["--allow=read:src", "--allow=read:.env"], "ask"),
        ("read:.env", ["--allow=read:.env", "--deny=read:.env"], "deny"),
    ],
)
def test_the_verdict(place, action, flags, expected):
    place.write(".env", "A=1")
    place.write("src/.env", "A=1")
    assert decision(place, action, *flags) == expected


def test_an_untrusted_project_opens_nothing(place):
    place.write(".env", "A=1")
    place.write("moh.json", json.dumps({"permissions": {"allow": ["read:.env"]}}))
    assert decision(place, "read:.env") == "ask"
    assert "A=1" not in place.exec("cat .env").stdout


def test_which_files_are_secret(anywhere):
    secret = {".env.production": "A=1", "a/b/prod.env": "A=1", ".envrc": "A=1", ".netrc": "x", "tls/a.pem": KEY}
    secret |= {".npmrc": "//a/:_authToken=abc", "service-account.json": KEY, "deploy/id_ed25519": KEY}
    plain = {".env.sample": "A=1", "a/.env/bin/activate": "x", "tls/cert.pem": "-----BEGIN CERTIFICATE-----"}
    plain |= {"a/.npmrc": "//a/:_authToken=${TOKEN}", "node_modules/a/.env": "A=1", "id_rsa.pub": "x", ".env.d.ts": "x"}
    for name, text in (secret | plain).items():
        anywhere.write(name, text)
    expect(anywhere, fails=[f"cat {name}" for name in secret], works=[f"cat {name}" for name in plain])


@pytest.mark.parametrize(
    "repository",
    [
        "git init -q --object-format=sha256 sub; cd sub",
        "git init -q sub; cd sub; git config index.version 4",
        "git init -q sub; cd sub; git config core.splitIndex true",
        "git commit -q --allow-empty -m first; git worktree add -q sub; cd sub",
        "git init -q --separate-git-dir=.git/elsewhere sub; cd sub",
    ],
)
def test_a_tracked_file_is_no_secret_even_after_an_edit(place, repository):
    place.exec("true")
    place.host(f"{repository}; echo A=1 | tee .env .env.a .env.b; git add .env .env.a; git commit -qm env")
    expect(place, works=["cat sub/.env", "cat sub/.env.a"], fails=["cat sub/.env.b"])
    place.write("sub/.env.a", "A=2")
    expect(place, works=["cat sub/.env.a"])


def test_no_command_can_clear_a_secret_file_for_a_later_one(anywhere):
    anywhere.host(f"{PROJECT} mkdir app node_modules shut; cp .env app; cp .env shut; ln .env twin")
    anywhere.host("echo B=hunter2 > linked.conf; ln -s linked.conf .env.local")
    anywhere.write("a.key", KEY)
    reopen = "import os; fd = os.open('.env', os.O_PATH); os.unlink('.env'); open(f'/proc/self/fd/{fd}')"
    moves = ["mv .env x", "ln .env x", "cp .env x", "mv app node_modules", "ln -s .env y; cat y", "git add -f .env"]
    forged = "git update-index --add --cacheinfo 100644,$(git hash-object -w notes),app/.env"
    expect(
        anywhere,
        fails=[*moves, "cat twin", "cat linked.conf", "printf xxxxxxxx | dd of=a.key conv=notrunc"],
        works=["git add -fN .env", forged, "touch app/pyvenv.cfg", "echo B=1 >> app/.env", "chmod 0 shut"],
    )
    reads = ["cat .env", "cat app/.env", "chmod 700 shut; cat shut/.env", "cat a.key", f'python3 -c "{reopen}"']
    expect(anywhere, fails=reads)


def test_with_nobody_to_ask_only_the_read_fails(anywhere):
    anywhere.host(PROJECT)
    calls = [
        bash("cat .env; echo went on"),
        *(read(".env"), edit(".env", "hunter", "x"), write(".env", "A=hunter2\n"), bash("cat < .env")),
        bash("grep -r A= ."),
        *(grep("A="), glob(".env*")),
        bash("echo more >> notes; git status -s && git add -A && git stash -q"),
    ]
    found = results(anywhere, calls, "--auto-accept")
    command, *tools, shell_search, search, listing, git = found
    assert not any("hunter2" in result["output"] for result in found)
    assert "went on" in command["output"] and "--allow read:.env" in command["output"]
    assert all(result["status"] == "refused" and "read:.env" in result["output"] for result in tools)
    assert "A=sample" in shell_search["output"] and "skipped" in shell_search["output"]
    for result in (search, listing):
        assert ".env.example" in result["output"] and "may hold secrets: .env." in result["output"]
    assert git["status"] == "ok" and "secret" not in git["output"]
    opened = in_turn(
        anywhere, [bash("cat .env"), read(".env"), grep("A", path=".env")], "--allow=bash", "--allow=read:.env"
    )
    assert all("hunter2" in output for output in opened)


def test_one_question_names_the_dotenv_files_and_holds_for_one_command(anywhere):
    anywhere.host(f"{PROJECT} echo B=2 > .env.local; echo C=3 > .env.development.local")
    anywhere.write("a.key", KEY)
    question = "read .env, .env.development.local, .env.local"
    with conversation(anywhere, "--auto-accept") as person:
        loads = "cat .env; for i in 1 2 3; do cat .env .env*.local & done; wait"
        assert person.runs(loads, (question, "y")).count("C=3") == 3
        assert "hunter2" not in person.runs("grep -r hunter .")
        refused = person.runs(f"{loads}; echo went on", (question, "n"))
        assert "went on" in refused and "C=3" not in refused
        person.runs("sed s/A/B/ .env > .env.copy; sed -i s/A/B/ .env", (question, "y"))
        person.runs("cat a.key", ("read a.key", "a"))
        assert "hunter2" in person.runs("cat a.key")
    expect(anywhere, fails=["cat .env", "cat .env.copy", "cat a.key"])


def test_what_a_command_or_tool_wrote_is_open_until_the_person_changes_it(anywhere):
    anywhere.write(".env.example", "A=sample\n")
    calls = [bash("cp .env.example .env"), bash("echo B=1 >> .env"), write("a.key", KEY), bash("cat .env a.key")]
    assert in_turn(anywhere, calls, "--auto-accept")[-1] == f"A=sample\nB=1\n{KEY}"
    expect(anywhere, works=["cat .env", "git add .env", "cat a.key"])
    anywhere.host("echo C=hunter2 >> .env")
    expect(anywhere, fails=["cat .env"], works=["cat a.key"])


@pytest.mark.parametrize("folders", [1, 300])
def test_a_new_secret_file_is_guarded_from_the_next_step_and_jobs_live_on(anywhere, folders):
    anywhere.host(f"mkdir -p $(seq -f 'src/%g/deep' {folders})")
    with conversation(anywhere, "--auto-accept") as person:
        person.runs("until [ -e go ]; do sleep 0.05; done; touch went", background=True)
        person.runs("true")
        anywhere.host("echo A=hunter2 > src/1/deep/.env")
        assert "hunter2" not in person.runs("cat src/1/deep/.env", ("read src/1/deep/.env", "n"))
        anywhere.host("mkdir -p new/er; echo x > new/er/.netrc")
        person.runs("cat new/er/.netrc", ("read new/er/.netrc", "n"))
        assert "Exit" not in person.runs("touch go; until [ -e went ]; do sleep 0.05; done", timeout=20)
    anywhere.host("echo x > src/1/.pgpass")
    expect(anywhere, fails=["cat src/1/.pgpass"])


def test_undo_brings_back_a_secret_file(anywhere):
    anywhere.host(f"{PROJECT} echo B=2 > .env.local")
    assert anywhere.exec("cp .env.example .env && rm .env.local").returncode == 0
    anywhere.moh("undo")
    assert anywhere.host("cat .env .env.local") == "A=hunter2\nB=2\n"


def test_a_project_with_no_secret_file_keeps_its_unpaused_reads(place):
    """Only a paused open goes through the broker, which reopens the file without O_NOFOLLOW."""
    place.write("notes", "text")
    flags = "import os, fcntl; print(bool(fcntl.fcntl(os.open('notes', os.O_NOFOLLOW), fcntl.F_GETFL) & os.O_NOFOLLOW))"
    assert place.exec(f'python3 -c "{flags}"').stdout == "True\n"
    place.write("a/.env", "A=1")
    assert place.exec(f'python3 -c "{flags}"').stdout == "False\n"
    assert place.exec(f'python3 -c "{flags}"', "--allow=read:a/.env").stdout == "True\n"
