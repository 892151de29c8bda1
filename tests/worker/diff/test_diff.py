import os
import stat

import pytest

from tests.support import call

START = r"""
mkdir -p src/deep empty 'with space'; seq 100 > src/a; seq 5 > src/deep/b; printf 'no end' > c; : > blank
printf 'x\r\ny\r\n' > dos; printf '\0\1\2' > bin; ln -s c link; echo s > 'with space/f g'
head -c 300000 /dev/urandom > big
printf '*.log\nbuild/\n.env\n' > .gitignore; echo KEY=1 > .env; echo kept > tracked.log
git add -A; git add -f tracked.log; git commit -qm first; echo uncommitted >> src/a; echo untracked > new
"""

COMMANDS = {
    "edits": r"sed -i s/^5/five/ src/a src/deep/b; echo more >> c; printf 'z\r\n' >> dos; echo 1 > blank; : > new",
    "committed": "echo 1 >> c; git commit -qam second; echo 2 >> c; echo more >> tracked.log",
    "reset": "git reset -q --hard; git clean -qfd",
    "binary": r"printf '\3' >> bin; head -c 9000 /dev/urandom > other; rm big; printf '\0' >> c",
    "large in place": "printf changed-here | dd of=big bs=1 seek=1000 conv=notrunc status=none",
    "modes": "chmod +x c bin; chmod 600 dos; touch blank; chmod +x src/a; echo 1 >> src/a; echo 1 >> new; chmod +x new",
    "links": "ln -sfn dos link; ln -s nowhere dangling; rm c; ln -s bin c",
    "types": "rm link c; echo 1 > link; mkdir c; echo 2 > c/in; rm -r src; echo 3 > src",
    "renames": "mv src lib; echo 1 >> lib/a; mv lib/deep top; mv c d; mv big large; mv 'with space' 'still space'",
    "over another": "mv c dos; mv src/a t; mv src/deep/b src/a; mv t src/deep/b; mv bin bin2; echo 1 > bin",
    "made then moved": "mkdir t; echo 1 > t/f; mv t u; mv src old; mkdir src; echo 2 > src/a; rm -r old/deep",
    "names": r"""for n in 'a"b' 'a\b' $'t\tb' $'n\nl' $'\xff' é -- ' lead'; do echo 1 > "./$n"; done; mv c 'q"'""",
    "empty files": "touch added; rm blank",
}


def tracked_files(folder):
    """Each file that git would track, with what git keeps of it."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if name.parts[0] != ".git" and not stat.S_ISDIR(mode := path.lstat().st_mode):
            found[name] = os.readlink(path) if path.is_symlink() else (path.read_bytes(), mode & stat.S_IXUSR)
    return found


def diff(place, *flags):
    done = place.moh("diff", *flags, text=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def apply_to_copy(place, patch, *flags):
    (place.outside / "patch").write_bytes(patch)
    place.host(f"cd ../outside/copy; git apply --whitespace=nowarn {' '.join(flags)} ../patch")
    return tracked_files(place.outside / "copy")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_patch_leads_from_the_old_tree_to_the_new_and_back(place, name):
    place.host(f"{START}\ncp -a . ../outside/copy")
    before = tracked_files(place.project)
    assert place.exec(f"set -e; {COMMANDS[name]}", "--auto-accept").returncode == 0
    assert apply_to_copy(place, patch := diff(place)) == tracked_files(place.project) != before
    assert apply_to_copy(place, patch, "--reverse") == before


def test_a_conversation_its_last_turn_and_what_is_undone(anywhere):
    anywhere.host("echo 0 > a")
    anywhere.run([call("write", path="b", content="b\n"), call("bash", command="echo 1 >> a")], "--auto-accept")
    anywhere.run([call("bash", command="echo 2 >> a")], "--auto-accept", "--resume=")
    anywhere.run([call("bash", command="git status")], "--auto-accept", "--resume=")
    anywhere.host("echo mine >> b; echo mine > c")
    assert diff(anywhere, "--stat") == b"changed a (+2 -0)\nadded   b (+1 -0)\n"
    assert diff(anywhere, "--turn").endswith(b"@@ -1,2 +1,3 @@\n 0\n 1\n+2\n")
    anywhere.moh("undo")
    assert diff(anywhere, "--stat") == b"changed a (+1 -0)\nadded   b (+1 -0)\n"
    anywhere.moh("redo")
    anywhere.exec("true")
    assert diff(anywhere) == b""
    assert diff(anywhere, "go", "--stat") == b"changed a (+2 -0)\nadded   b (+1 -0)\n"


def test_ignored_files_are_only_named(place):
    place.host(f"{START}\necho mine >> .git/info/exclude; mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore")
    place.exec(
        "mkdir -p build/x venv/lib; touch build/1 build/x/2 a.log mine a.swp venv/lib/m src/keep.log; echo 2 >> .env;"
        "echo '*' > venv/.gitignore; echo '!keep.log' > src/.gitignore"
    )
    assert diff(place, "--stat").decode().splitlines() == [
        "added   src/.gitignore (+1 -0)",
        "added   src/keep.log",
        "ignored .env",
        "ignored a.log",
        "ignored a.swp",
        "ignored build/ (2 files)",
        "ignored mine",
        "ignored venv/.gitignore",
        "ignored venv/lib/ (1 file)",
    ]
    assert diff(place).count(b"diff --git") == 2


def test_removing_the_ignore_file_too_puts_no_ignored_file_in_the_patch(place):
    place.host(START)
    place.exec("rm .env .gitignore")
    assert diff(place, "--stat") == b"removed .gitignore (+0 -3)\nignored .env\n"


def test_what_cannot_be_shown_is_named_and_fails(place):
    place.exec(r"printf '\0' > bin; echo 1 > text")
    place.host("echo mine | tee bin text")
    done = place.moh("diff")
    assert done.returncode == 1
    assert done.stdout.startswith("# Not shown: bin: ")
    assert done.stdout.endswith("\n+1\n")


@pytest.mark.parametrize("init", ["", "--object-format=sha256"])
@pytest.mark.slow
def test_a_project_inside_a_larger_repository(place, init):
    place.host(rf"rm -rf .git; git init -q {init}; mkdir app; echo {{}} > app/moh.json; printf '\0' > app/bin")
    place.host("cp -a . ../outside/copy")
    place.exec("echo 1 | tee -a bin text", "--cwd", "app")
    assert apply_to_copy(place, diff(place, "--cwd", "app")) == tracked_files(place.project)


@pytest.mark.parametrize("command", ["echo B=1 >> .env", "rm .env", "echo B=1 > .env", "git add -N .; rm .env"])
def test_a_secret_file_is_left_out_though_git_does_not_ignore_it(place, command):
    place.host("echo A=1 > .env.test; git add .env.test; echo A=hunter2 > .env")
    place.exec(f"{command}; echo B=2 >> .env.test; echo C=3 > .env.ci", "--auto-accept")
    assert b"hunter2" not in diff(place)
    assert diff(place, "--stat") == b"added   .env.ci (+1 -0)\nchanged .env.test (+1 -0)\nsecret  .env\n"


def test_so_is_one_that_a_command_made_and_the_person_filled_in(place):
    place.run([call("bash", command="echo A= > .env")], "--auto-accept")
    place.host("echo A=hunter2 > .env")
    place.run([call("bash", command="echo B= >> .env")], "--auto-accept", "--resume=")
    assert diff(place) == diff(place, "--turn") == b""


@pytest.mark.parametrize(
    ("linking", "command"),
    [
        ("ln -s conf/live .env", "rm conf/live"),
        ("ln -s conf/live .env", "echo B=1 > .env"),
        ("ln -s conf/live .env", "rm -r .env conf"),
        ("ln -s conf/live .env", "ln -sfn plain .env; rm conf/live"),
        ("ln -s conf here; mkdir app; ln -s ../here/live app/.env", "rm here conf/live"),
        ("ln conf/live .env", "rm conf/live"),
        ("ln conf/live .env", "rm .env conf/live"),
    ],
)
def test_so_is_a_file_that_a_secret_name_links_to(place, linking, command):
    place.host(f"mkdir conf; echo A=hunter2 > conf/live; echo old > other; {linking}")
    assert place.exec(f"set -e; {command}; echo new > other", "--auto-accept").returncode == 0
    assert b"hunter2" not in (patch := diff(place)) and b"-old\n+new\n" in patch
    assert b"secret  conf/live\n" in diff(place, "--stat")


def test_what_is_renamed_in_or_with_a_git_folder_is_left_out(place):
    place.host("echo 1 | tee a b .git/c; git add a; git commit -qm first; git init -q --template= sub; echo 2 > sub/f")
    assert place.exec("git branch -m other && mv sub moved && mv b .git/b && mv .git/c c").returncode == 0
    assert diff(place, "--stat").decode() == "removed b (+0 -1)\nadded   c (+1 -0)\nmoved   sub/f → moved/f\n"


def test_a_hostile_ignore_file_does_not_hold_up_the_diff(place):
    place.write(".gitignore", "*a" * 40 + "b\n")
    place.exec(f"echo 1 > {'a' * 200}")
    assert "a" * 200 in place.moh("diff", timeout=15).stdout
