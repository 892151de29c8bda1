"""Renames and links between the project, scratch space and the private home, which are three mounts in the view."""

import os
import tempfile
from pathlib import Path

from tests.worker.shell import expect

RENAME = "perl -e 'rename $ARGV[0], $ARGV[1] or die $!'"


def test_a_rename_and_a_link_keep_the_very_file(anywhere):
    same = 'test "$(stat -c %i {})" = $inode'
    expect(
        anywhere,
        works=[
            "mkdir -p $TMPDIR/moved/e; echo 1 >$TMPDIR/moved/e/f; inode=$(stat -c %i $TMPDIR/moved/e/f); "
            f"{RENAME} $TMPDIR/moved d && {same.format('d/e/f')} && {RENAME} d/e ~/e && {same.format('~/e/f')}",
            f"echo 2 >~/cached; inode=$(stat -c %i ~/cached); ln ~/cached linked && {same.format('linked')}",
        ],
    )


def test_such_moves_are_undone(anywhere):
    anywhere.host("mkdir old; echo old >old/a; echo old >b")
    script = f"""set -e; cd $TMPDIR; mkdir made; echo new | tee made/a newer >~/c; cd -
        {RENAME} old $TMPDIR/older; echo changed >$TMPDIR/older/a; {RENAME} $TMPDIR/made new
        {RENAME} $TMPDIR/newer b; ln ~/c c"""
    assert anywhere.exec(script).returncode == 0
    assert anywhere.host("cat b c new/a") == "new\n" * 3
    assert anywhere.moh("undo").returncode == 0
    assert anywhere.host("ls; cat b old/a") == "b\nold\nold\nold\n"


def test_they_are_judged_like_any_other(anywhere):
    anywhere.host("mkdir d; echo hidden >d/key")
    expect(
        anywhere,
        "--deny=read:key",
        fails=[
            f"{RENAME} d $TMPDIR/moved",
            "ln d/key $TMPDIR/key",
            f"echo x >$TMPDIR/hook; {RENAME} $TMPDIR/hook .git/hooks/pre-commit",
            "ln .git/config ~/config",
            "ln /usr/bin/env env",
        ],
    )


def test_what_is_in_use_is_not_left_without_a_path(anywhere):
    script = """project=$PWD; cd $(mktemp -d); exec 5>file; echo 1 >&5; mv file $project/file && chmod 600 /dev/fd/5"""
    expect(anywhere, works=[script])
    assert anywhere.host("cat file") == "1\n"


def test_a_folder_that_the_person_moves_away_is_not_taken_for_the_root(anywhere):
    anywhere.host("mkdir inner; mkfifo ready go; (cat ready; mv inner ../outside; echo >go) >/dev/null 2>&1 &")
    script = 'p=$PWD; echo kept >kept; cd inner; echo >$p/ready; read <$p/go; rm -f "${p#/}/kept"'
    anywhere.exec(script)
    assert anywhere.host("cat kept") == "kept\n"


def test_a_project_that_lies_directly_in_tmp_stays_in_place(anywhere):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        anywhere.project = Path(folder)
        os.chown(folder, anywhere.machine.user or -1, -1)
        anywhere.host("echo old >a")
        anywhere.exec(f"cd /; {RENAME} {folder} $TMPDIR/taken; rm -r {folder}")
        assert os.listdir(folder) == []
        assert anywhere.moh("undo").returncode == 0
        assert anywhere.host("cat a") == "old\n"
