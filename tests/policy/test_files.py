import pytest
from msgspec.structs import replace

from moh.policy.access import Access, Actor, Bounds, Cause, File, FileKind, FilePolicy, Use
from moh.policy.actions import FileAccess
from moh.policy.moves import FolderMove
from moh.policy.rules import Origin
from moh.policy.verdicts import Level
from tests.fuzzing import rounds
from tests.policy.judging import FENCE, PROJECT, decide, fact, judge, rules

ROOTS = {"/": Access.WRITE, "/etc": Access.READ, "/etc/mine": Access.READ}


def cause(given, use, path, kind=FileKind.FILE, by=Actor.COMMAND, granted=()):
    """Why the file policy refuses, if it does."""
    policy = FilePolicy(given, FENCE, Bounds(True, ROOTS, frozenset(["/etc"]), granted))
    denial = policy.denial(use, File(path if path[0] == "/" else f"{PROJECT}/{path}", kind), by)
    return denial and denial.cause


@pytest.mark.parametrize(
    ("glob", "denied", "free"),
    [
        ("secrets/**", ["secrets", "secrets/a/b", "secrets/a\nb"], ["lib/secrets/a", "secrets2"]),
        (".env", [".env", "a/.env", "a/.env/b", "/etc/.env"], ["a.env", ".envrc", ".env\n"]),
        ("build/", ["a/build/b"], ["builds"]),
        ("./build", ["build/a"], ["a/build"]),
        ("*.pem", ["a/b\n.pem", ".pem", "/etc/a.pem"], ["a.pem2"]),
        ("**/keys/*.[kp]?y", ["keys/a.key", "a/keys/b.pay/c"], ["keys/a/b.key"]),
        ("/data/**", ["/data/a", "data/a"], ["a/data/b"]),
        ("~/.ssh", ["/home/me/.ssh/id"], [".ssh/id"]),
        ("../outside", ["/srv/outside/a"], ["outside"]),
        ("app/[id]/**", ["app/[id]/a", "app/i/a"], ["app/x/a"]),
        ("#a \\*", ["#a *"], ["#a b"]),
        ("srv", ["srv"], ["a"]),
        ("*a*a*a*a*a*a*a*a*b", ["a" * 250 + "b"], ["a" * 250]),
    ],
)
def test_what_a_deny_covers(glob, denied, free):
    found = [name for name in denied + free if cause(rules("deny", f"read:{glob}"), Use.READ, name, by=Actor.TOOL)]
    assert found == denied


@pytest.mark.parametrize(
    ("glob", "allowed", "asked"),
    [
        ("*.md", ["a.md"], ["docs/a.md", "a.md/b", "a.md\n"]),
        ("**/*.md", ["a.md", "docs/a.md"], ["a.py"]),
        ("src/*", ["src/a"], ["src/a/b"]),
        ("src", ["src/a/b"], ["lib/src/a", "src2"]),
        (f"{PROJECT}/src/**", ["src/a"], ["a"]),
        ("**", ["a/b"], ["../a", "moh.json", "a/MOH.json", ".git/config", "a/.git/hooks/b"]),
        ("docs/**", ["docs/a"], ["docs/to-key"]),
    ],
)
def test_what_an_allow_covers(glob, allowed, asked):
    assert [name for name in allowed + asked if decide(f"write:{name}", [f"write:{glob}"]) == "allow"] == allowed


@pytest.mark.parametrize(
    ("path", "allow", "deny", "expected"),
    [
        ("tests/a.pem", "write:tests/*.pem", "write:*.pem", "allow"),
        (".env.example", "write:.env.example", "write:.env*", "allow"),
        ("src/a/b.py", "write:src/**/*.py", "write:src", "allow"),
        ("src/a", "write:src/**", "write", "allow"),
        ("data/a/b", "write:data/a/**", "write:/data", "allow"),
        ("a.pem", "write:*.pem", "write:*.pem", "deny"),
        ("a.pem", "write:**/*.pem", "write:*.pem", "deny"),
        ("src/a", "write:src/**/*", "write:src/", "deny"),
        ("src/a", "write:src/*", "write:src/*", "deny"),
        ("src/a", "write:**/a", "write:src/**", "deny"),
        ("src/a", "write:src/*", "write:src/?", "deny"),
    ],
)
def test_only_a_glob_inside_a_deny_beats_it(path, allow, deny, expected):
    assert decide(f"write:{path}", [allow], [deny]) == expected
    found = cause(rules("allow", allow) + rules("deny", deny), Use.WRITE, fact(f"{PROJECT}/{path}").resolved)
    assert (found is Cause.RULE) == (expected == "deny")


def test_a_deny_matches_the_name_given_or_the_resolved_path():
    for name in ("docs/to-key", "secrets/to-app", "src/../secrets//key"):
        assert decide(f"read:{name}", deny=["read:secrets/**"], level=Level.YOLO) == "deny"


@pytest.mark.parametrize("name", ["a,b.txt", "(a)", "a.txt b.txt", "my notes.txt", "a | b", "v1.x draft/c", "a .b"])
def test_a_name_that_looks_like_a_list_still_gets_a_rule(name):
    (remedy,) = judge(f"write:{name}").remedies
    assert decide(f"write:{name}", [remedy]) == "allow"


def test_edit_rules():
    assert decide("write:docs/guide.md", ["edit:docs/**"]) == "ask"
    assert decide("write:docs/guide.md", ["write"], ["edit:docs/**"]) == "deny"
    assert decide("write:docs/new.md", ["write"], ["edit:docs/**"]) == "allow"
    assert decide("edit:docs/guide.md", ["edit"], ["write:docs/**"]) == "deny"
    assert decide("edit:secrets/key", ["edit"], ["read:secrets/**"]) == "deny"


def test_a_file_that_may_not_be_read_is_destroyed_only_after_a_question():
    denies = rules("deny", "read:.env")
    for use in (Use.WRITE, Use.REMOVE, Use.PLACE):
        assert cause(denies, use, ".env") is Cause.UNREADABLE
        assert cause(denies, use, ".env", granted=(PROJECT,)) is Cause.UNREADABLE
        assert not cause(denies, use, ".env", granted=(f"{PROJECT}/.env",))
    assert not any(cause(denies, Use.WRITE, ".env", kind) for kind in (FileKind.EMPTY, FileKind.MISSING))
    assert not cause(denies, Use.ALTER, ".env")
    for action in ("write:secrets/key", "bash:echo x >secrets/key"):
        assert decide(action, ["write", "bash"], ["read:secrets/**"], level=Level.AUTO_ACCEPT) == "ask"
        assert decide(action, deny=["read:secrets/**"], level=Level.YOLO) == "deny"
    assert decide("write:secrets/new", ["write"], ["read:secrets/**"]) == "allow"


def test_what_a_command_is_held_to():
    denies = rules("deny", "read:*.pem", "read:/etc/hosts", "edit:docs/**")
    assert cause(denies, Use.READ, "/etc/a.pem", by=Actor.TOOL) and not cause(denies, Use.READ, "/etc/a.pem")
    assert cause(denies, Use.READ, "/etc/hosts") and cause(denies, Use.READ, "/etc/mine/a.pem")
    assert cause(denies, Use.WRITE, "docs/a") and not cause(denies, Use.WRITE, "docs/a", FileKind.MISSING)
    denies = rules("deny", "write") + rules("allow", "read:a")
    assert not cause(denies, Use.READ, "a") and not cause(denies, Use.WRITE, "/dev/null")
    assert cause(denies, Use.WRITE, "a") and not cause(denies, Use.WRITE, "/tmp/a")


def test_reading_outside():
    grant = (FileAccess("read", "/srv/outside/a"),)
    asked = judge("read:src/out/a", level=Level.AUTO_ACCEPT)
    assert (asked.decision, asked.grants, asked.remedies) == ("ask", grant, ("read:/srv/outside/a",))
    allowed = judge("read:src/out/a", ["read:../outside/**"])
    assert (allowed.decision, allowed.grants) == ("allow", grant)
    assert decide("read:src/out/a", more=rules("allow", "read", origin=Origin.UNTRUSTED_PROJECT)) == "ask"


@pytest.mark.parametrize("name", ["../a", "~/a", "moh.json", ".git/hooks/pre-push"])
def test_a_write_that_no_rule_allows(name):
    verdict = judge(f"write:{name}", ["write"], level=Level.AUTO_ACCEPT)
    assert (verdict.decision, verdict.source, verdict.remedies, len(verdict.grants)) == ("ask", "limit", (), 1)
    assert decide(f"write:{name}", level=Level.YOLO) == "allow"


def test_scratch_is_free():
    verdict = judge("write:/tmp/a")
    assert (verdict.decision, verdict.grants) == ("allow", ())


@pytest.mark.parametrize(
    ("action", "remedies"),
    [
        ("write:src/a/b.py", ("write:src/a/**",)),
        ("edit:README.md", ("edit:README.md",)),
        ("write:.github/workflows/ci.yml", ("write:.github/workflows/ci.yml",)),
        ("write:app/[id]/a", ("write:app/\\[id]/**",)),
        ("write:./~", ("write:\\~",)),
        ("write:*", ("write:\\*",)),
        ("write:a\nb", ()),
    ],
)
def test_remedies(action, remedies):
    assert judge(action).remedies == remedies


@pytest.mark.parametrize("name", ["a\0b", "a/" * 3000], ids=["NUL", "long"])
def test_an_impossible_path_is_refused(name):
    assert decide(f"read:{name}", level=Level.YOLO) == "deny"


@pytest.mark.parametrize(
    ("old", "entry", "refused"),
    [
        (f"{PROJECT}/old", ".git/hooks/pre-commit", []),
        ("/srv/old", ".git/hooks/pre-commit", [Use.PLACE]),
        ("/srv/old", "README", []),
        (f"{PROJECT}/old", "secret", [Use.READ]),
    ],
)
def test_what_moves_along_with_a_folder_is_judged_under_both_names(old, entry, refused):
    policy = FilePolicy(rules("deny", "read:secret"), FENCE, Bounds(True, ROOTS))
    uses = FolderMove(policy, old, f"{PROJECT}/new").uses(f"{old}/{entry}", is_link=False)
    assert [use for use, file in uses if policy.denial(use, file)] == refused


def test_an_entry_that_a_move_passes_over_is_one_that_no_rule_refuses():
    names, passed_over = ["a", "b", "keys", ".env", "x.pem"], 0
    globs = ["a/**", "a/b", "./b/keys", "keys", "*.pem", "a/*/.env", "**/b/*.pem", "/a/b/**", "b/[k]eys/*"]
    for random in rounds(2000):
        given = rules("deny", f"{random.choice(['read', 'write', 'edit'])}:{random.choice(globs)}")
        old, new, entry = ("/".join(random.choices(names, k=random.randint(1, 2))) for _ in range(3))
        policy = FilePolicy(given, FENCE, Bounds(True, ROOTS))
        move, path = FolderMove(policy, f"{PROJECT}/{old}", f"{PROJECT}/{new}"), f"{PROJECT}/{old}/{entry}"
        if not (move.needs_walk and move.may_refuse(path)):
            passed_over += 1
            assert not any(policy.denial(*use) for use in move.uses(path, is_link=False)), (given, old, new, entry)
    assert passed_over


@pytest.mark.parametrize(("old", "needs_walk"), [("src", False), ("app", True), ("app/keys/old", True)])
def test_a_folder_far_from_every_deny_moves_without_a_walk(old, needs_walk):
    policy = FilePolicy(rules("deny", "read:app/keys/**"), FENCE, Bounds(True, ROOTS))
    assert FolderMove(policy, f"{PROJECT}/{old}", f"{PROJECT}/new").needs_walk == needs_walk


@pytest.mark.parametrize("is_link", [False, True])
def test_a_link_that_moves_into_the_project_reroutes_its_new_name(is_link):
    policy = FilePolicy([], FENCE, Bounds(True, ROOTS))
    uses = FolderMove(policy, "/srv/old", f"{PROJECT}/new").uses("/srv/old/a", is_link=is_link)
    assert ((Use.REROUTE, f"{PROJECT}/new/a") in [(use, file.path) for use, file in uses]) == is_link


@pytest.mark.parametrize(
    ("names", "is_plain"),
    [
        (["/usr/include/stdio.h"], True),
        (["/usr/etc/npmrc.sample"], True),
        ([f"{PROJECT}/real", f"{PROJECT}/link"], True),
        (["/usr/etc/npmrc"], False),
        (["/usr/etc/npmrc/below"], False),
        ([f"{PROJECT}/real", f"{PROJECT}/secret"], False),
        (["/usrs/file"], False),
        (["/proc/1/environ"], False),
    ],
)
def test_the_quick_yes_leaves_out_only_what_is_hidden_or_denied(names, is_plain):
    roots = {"/usr": Access.READ, "/usr/etc/npmrc": Access.NONE, "/proc": Access.READ, PROJECT: Access.WRITE}
    policy = FilePolicy(rules("deny", "read:secret"), FENCE, Bounds(True, roots))
    assert policy.is_plainly_readable(names) == is_plain


def test_the_quick_yes_for_a_change_is_never_wrong():
    roots = {PROJECT: Access.WRITE, f"{PROJECT}/mounted": Access.READ, f"{PROJECT}/src/hidden": Access.NONE}
    listed = {"protected": (f"{PROJECT}/src/Included",), "named": (f"{PROJECT}/tools",)}
    fence = replace(FENCE, git_dirs=(*FENCE.git_dirs, f"{PROJECT}/a/Store"), **listed)
    given = rules("deny", "read:*.key", "write:new/**", "edit:src/old")
    policy = FilePolicy(given, fence, Bounds(True, roots))
    words = """src a a a a a .git .GIT hooks config commondir modules objects worktrees gitdir rebase-merge strategy
        git-rebase-todo .vscode tasks.json .claude .Idea workspace.xml .run b.run.xml .config lefthook.yml MOH.json
        husky.config.js node_modules mounted hidden included store tools b.key new old"""
    uses, quick = [use for use in Use if use is not Use.REROUTE], 0
    for choices in rounds(12_000):
        path, alias = ("/".join([PROJECT, *choices.choices(words.split(), k=choices.randint(1, 4))]) for _ in "12")
        if policy.is_plainly_changeable([path, alias]):
            quick += 1
            assert not fence.protects(path)
            assert not [use for use in uses for kind in FileKind if policy.denial(use, File(path, kind, [alias]))], path
    assert quick > 2000
