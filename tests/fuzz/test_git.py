"""git's files, read as git reads them."""

import os
import re
import subprocess
from itertools import filterfalse

import pytest

from moh.policy import gitconfig
from moh.policy.gitindex import Index
from moh.policy.gitsecrets import Masking
from moh.supervisor.sandbox import git_conditions
from moh.worker.diff.ignores import Ignores
from tests.fuzz.inputs import SIGNS, spoiled, spoiled_bytes
from tests.fuzzing import mutate, rounds

CONFIG = """\
[core]
\tbare = false ; why
\tfsmonitor
[remote "origin"]
\turl = https://host.test/a.git
[alias] st = "!a \\"b\\" # c" d\\
  e\\n
[Branch.Main]
\tmerge = refs/heads/main
[includeIf "gitdir:~/a\\\\b/"]
\tpath = other
"""
TEXT_SIGNS = [sign for sign in SIGNS if sign != "\0"]


@pytest.fixture
def git(tmp_path):
    def run(*words, given=b""):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.run(["git", *words], input=given, capture_output=True, cwd=tmp_path, env=env)

    run("init", "-q")
    return run


def as_git_reads(git, text):
    """None if git refuses it."""
    done = git("config", "--file=-", "--list", "-z", given=text.encode())
    listed = re.sub("[\t\r]", " ", done.stdout.decode())  # Before 2.45, git makes spaces of those that are not quoted.
    entries = (entry.partition("\n") for entry in listed.split("\0")[:-1])
    return None if done.returncode else [(key, value if has_value else "true") for key, has_value, value in entries]


def test_a_config_and_its_copy_mean_what_they_mean_to_git(git):
    for choices in rounds(60):
        text = spoiled(choices, CONFIG, TEXT_SIGNS)
        found = gitconfig.settings(text)
        if (expected := as_git_reads(git, text)) is not None:
            expected = [(key, value) for key, value in expected if key.rpartition(".")[0]]
            assert as_git_reads(git, gitconfig.text_of(found)) == expected, repr(text)


HOLDING_A_TOKEN = [
    ("remote.origin.url", "https://me:@@@host.test/a.git"),
    ("remote.origin.pushurl", "https://@@@host.test/a.git"),
    ("url.https://me:@@@host.test/.insteadof", "https://host.test/"),
    ("http.https://host.test/.extraheader", "Authorization: Bearer @@"),
    ("http.proxy", "me:@@@proxy.test:3128"),
    ("credential.helper", "!f() { echo password=@@; }; f"),
    ("github.token", "@@"),
    ("alias.up", "!curl -u me:@@ host.test"),
]


def test_no_token_stays_in_a_config_and_each_is_put_back():
    for choices in rounds(300):
        token = "t0" + choices.randbytes(10).hex()
        held = gitconfig.text_of(choices.sample(HOLDING_A_TOKEN, 3)).replace("@@", token)
        held = held.replace("\n\t", choices.choice(("\n\t", "\r\n", " ", "\n# ", "\n\t; ")))
        text = held + spoiled(choices, CONFIG)
        masked = Masking("/p/.git/config").text(text)
        assert token not in masked, repr(text)
        restored = Masking("/p/.git/config").restored(text, masked)
        assert gitconfig.settings(restored) == gitconfig.settings(text), repr(text)


def test_the_condition_of_an_include_holds_only_where_it_does_for_git(git, tmp_path):
    (tmp_path / "other").write_text("[a]\nb = included\n")
    address = "https://host.test/team/app.git"
    seeds = [f"gitdir:{tmp_path}/", f"gitdir/i:{tmp_path.name.upper()}/.git", f"hasconfig:remote.*.url:{address}"]
    for choices in rounds(60):
        kind, _, pattern = choices.choice(seeds).partition(":")
        start = "remote.*.url:" if kind == "hasconfig" else ""
        pattern = spoiled(choices, pattern.removeprefix(start), ["*", "**", "/", "?", "/**/", "[a-z]"], 3)
        condition = f"{kind}:{start}{pattern}"
        settings = [("remote.origin.url", address), (f"includeif.{condition}.path", str(tmp_path / "other"))]
        (tmp_path / ".git/config").write_text(gitconfig.text_of(settings))
        is_included = git("config", "a.b").stdout == b"included\n"
        if git_conditions.holds(condition, [f"{tmp_path}/.git"], [address]):
            assert is_included, condition
        assert git_conditions.may_hold(condition, [str(tmp_path)]) or not is_included, condition


PATHS = [
    "a",
    "b.o",
    "a b",
    "#a",
    "!a",
    "[a]",
    "A1",
    "src/a",
    "src/b.o",
    "src/lib/a",
    "src/lib/c/b.o",
    "lib/src/x",
    "a\\b",
]
PATTERNS = ["*.o", "/a", "src/", "src/**/a", "!b.o", "**/lib", "[a-b]*", "src/*", "lib/**", "\\#a", "a\\ b", "[!a]?"]
# The last is a slip of git's: it takes `a**/b` to match `a/c/b`, against its manual.
NOT_SUPPORTED = re.compile(r"\[\W?\]?(?:\[:digit:\]|[^\]])*(?:[/\\]|(?<!a)-|-(?!b))|\\/|[^/*]\*{2,}/")


def test_the_files_that_are_ignored_are_those_that_git_ignores(git, tmp_path):
    spare = [*"*?/!#[]^-\\ ab.\r", "**", "src", "lib", "[[:digit:]]", "\x0c"]
    for choices in rounds(60):
        lines = (mutate(choices, line, spare, choices.randrange(3)) for line in choices.sample(PATTERNS, 3))
        (tmp_path / ".gitignore").write_bytes(text := "\n".join(filterfalse(NOT_SUPPORTED.search, lines)).encode())
        listed = git("check-ignore", "-z", "--stdin", given="\0".join(PATHS).encode()).stdout.decode().split("\0")[:-1]
        ignores = Ignores("/p", "", (), lambda path, text=text: text if path == "/p/.gitignore" else b"")
        assert [path for path in PATHS if ignores.ignored_as(f"/p/{path}")] == listed, text


def test_a_damaged_index_raises_nothing_and_gives_names_that_agree(git, tmp_path):
    names = [b"a" * 150, b"a" * 150 + b"b", b".env", b"z"]
    for name in names:
        (tmp_path / name.decode()).write_bytes(name)
    git("add", ".")
    seeds = []
    for version in "234":
        git("update-index", "--index-version", version)
        seeds.append((tmp_path / ".git/index").read_bytes())
    for choices in rounds(1000):
        data = spoiled_bytes(choices, seed := choices.choice(seeds))
        staged, present = Index(data).staged(), {name for name in names if Index(data).has_name(name)}
        assert staged is None or present <= staged.keys(), data
        assert data != seed or present == set(staged) == set(names)
