"""Undo and redo after the commands that people most regret."""

import hashlib
import os
import stat

import pytest

from tests.support import call

HISTORY = """
mkdir -p src/deep empty; printf 'build/\nnode_modules/\n*.db*\n.env\n' > .gitignore; ln -s src/a link
for n in 1 2 3; do seq $n 50 > src/a; echo $n > src/deep/f$n; git add -A; git commit -qm "commit $n"; done
git branch -m main; git checkout -qb topic HEAD~1; echo t > t; git add t; git commit -qm t; git tag v1
echo stashed >> t; git stash -q; git gc -q; echo u > u; git add u; git commit -qm loose
mkdir build; head -c 200000 /dev/urandom > build/out; chmod 755 build/out; echo KEY=1 > .env; chmod 600 .env
"""
UNCOMMITTED = "echo staged >> t; git add t; echo unstaged >> t; echo untracked > notes"
GIT_STATE = "git status --porcelain -b; git for-each-ref; git stash list; git reflog; git ls-files -s; git fsck"


def files(folder):
    """Everything but git's folder, with its mode, and a file's content and time."""
    found = {}
    for path in folder.rglob("*"):
        if ".git" not in (name := path.relative_to(folder)).parts[:-1] and not (path.name == ".git" and path.is_dir()):
            status = path.lstat()
            found[name] = [status.st_mode, os.readlink(path) if path.is_symlink() else None]
            if stat.S_ISREG(status.st_mode):
                found[name] += [hashlib.sha256(path.read_bytes()).digest(), status.st_mtime_ns]
    return found


def state(place, folder="."):
    root = place.project / folder
    return files(root), (root / ".git").exists() and place.host(f"cd {folder}; {GIT_STATE} --no-dangling")


def there_and_back(place, command, folder="."):
    def moh(*args):
        done = place.moh(*args, cwd=place.project / folder)
        assert done.returncode == 0, done.stdout + done.stderr

    before = state(place, folder)
    moh("exec", "--auto-accept", "--", command)
    after = state(place, folder)
    assert after != before
    for order, wanted in (("undo", before), ("redo", after), ("undo", before)):
        moh(order)
        assert state(place, folder) == wanted


@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard HEAD~1 && git clean -fdx",
        "git stash -u && git rebase main && git stash clear",
        "git stash && git checkout main && git branch -D topic && git tag -d v1",
        "git commit -qa --amend -m other && git reflog expire --expire=now --all && git gc -q --prune=now",
    ],
)
def test_git(anywhere, command):
    anywhere.host(HISTORY + UNCOMMITTED)
    there_and_back(anywhere, command)


def test_a_rebase_that_stops_at_a_conflict(place):
    place.host(f"{HISTORY}seq 9 > src/a; git commit -qam clash")
    there_and_back(place, "! git rebase main")


def test_removing_the_whole_project(anywhere):
    """git's config and hooks are protected, so they and their folder stay."""
    anywhere.host(HISTORY + UNCOMMITTED)
    before = state(anywhere)
    anywhere.exec("rm -rf ./* ./.[!.]*", "--auto-accept")
    assert files(anywhere.project) == {}
    assert not (anywhere.project / ".git/objects").exists()
    assert anywhere.moh("undo").returncode == 0
    assert state(anywhere) == before


def test_removing_the_projects_own_folder_in_yolo(anywhere):
    anywhere.host(HISTORY + UNCOMMITTED)
    before, mode = state(anywhere), anywhere.project.stat().st_mode
    anywhere.exec('rm -rf "$PWD"', "--yolo")
    assert not (anywhere.project / "src").exists()
    done = anywhere.moh("undo", "--cwd", anywhere.project, cwd=anywhere.outside)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (state(anywhere), anywhere.project.stat().st_mode) == (before, mode)


def test_a_linked_worktree(anywhere):
    anywhere.host(f"{HISTORY}git worktree add -q ../outside/linked main; cd ../outside/linked; echo 1 >> src/a")
    there_and_back(anywhere, "git commit -qam more && git reset --hard HEAD~2 && git branch new", "../outside/linked")


@pytest.mark.slow
def test_npm_install(anywhere):
    anywhere.host(
        HISTORY
        + """
        for version in 1 2; do
          mkdir -p package/lib; echo $version | tee package/lib/{1..20}.js package/only$version.js > package/cli.js
          echo '{"name": "dep", "version": "'$version'.0.0", "bin": "cli.js"}' > package/package.json
          tar czf dep$version.tgz package; rm -r package
        done
        echo '{}' > package.json; npm install --offline --no-audit ./dep1.tgz"""
    )
    there_and_back(anywhere, "npm install --offline --no-audit ./dep2.tgz")


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.slow
def test_a_sqlite_migration(anywhere, journal):
    def sql(text):
        return f'''python3 -c "import sqlite3; sqlite3.connect('app.db').executescript('{text}')"'''

    rows = "with recursive n(i) as (select 1 union select i + 1 from n where i < 5000) select i, randomblob(99) from n"
    anywhere.host(HISTORY + sql(f"pragma journal_mode = {journal}; create table old (a, b); insert into old {rows}"))
    there_and_back(anywhere, sql("pragma mmap_size = 9999999; create table new as select a from old; drop table old"))


def test_a_commit_of_the_persons_keeps_all_of_gits_state(place):
    place.host(HISTORY)
    place.exec("echo 1 > a; echo 2 > b; git add a; git commit -qm theirs", "--auto-accept")
    place.host("git commit -q --allow-empty -m mine")
    done = place.moh("undo")
    assert (done.returncode, place.host("git log -2 --format=%s; git fsck; ls b || :")) == (1, "mine\ntheirs\n")
    assert ".git: git's state has changed since" in done.stdout


def test_queries_push_no_real_change_out_of_the_record(anywhere):
    anywhere.configure(sandbox={"limits": {"undoMb": 30}})
    anywhere.host("echo mine > notes; head -c 20M /dev/urandom | tee photo > app.db")
    before = files(anywhere.project)
    anywhere.exec("rm notes")
    for _ in range(3):
        assert "undo cannot" not in anywhere.exec(": <> app.db").stderr
    anywhere.run([call("bash", command=": <> app.db"), call("bash", command="rm photo")], "--auto-accept")
    assert anywhere.moh("undo").returncode == anywhere.moh("undo").returncode == 0
    assert files(anywhere.project) == before


def test_a_spare_copy_serves_the_next_opening(place):
    place.host("head -c 20M /dev/urandom > app.db; sleep 2")
    before = files(place.project)
    place.exec(": <> app.db")
    (spare,) = place.moh_home.glob("state/undo/*/spare/*")
    place.exec("echo 1 1<> app.db")
    assert not spare.exists()
    assert place.moh("undo").returncode == 0
    assert files(place.project) == before
