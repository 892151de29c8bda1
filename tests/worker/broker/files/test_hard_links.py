"""A change reaches only the name that was judged, though the person's tools have linked the file elsewhere."""

from tests.worker.shell import expect

PYTHON = "/usr/bin/python3 -c"
CHANGES = {
    "append": ("echo more >>append", "old\nmore\n"),
    "overwrite": ("echo new >overwrite", "new\n"),
    "truncate": ("""perl -e 'truncate "truncate", 1 or die'""", "o"),
    "mapped": (f'{PYTHON} \'import mmap; f = open("mapped", "r+b"); mmap.mmap(f.fileno(), 0)[:1] = b"O"\'', "Old\n"),
    "mode": ("chmod 700 mode", "old\n"),
    "times": ("touch -d 2001-01-01 times", "old\n"),
    "attribute": (f'{PYTHON} \'import os; os.setxattr("attribute", "user.a", b"1")\'', "old\n"),
    "descriptor": (f"{PYTHON} 'import os; os.fchmod(os.open(\"descriptor\", 0), 0o700)'", "old\n"),
    "relinked": ("ln relinked again && echo more >>again", "old\n"),
    "moved": ("mv moved elsewhere && echo more >>elsewhere && mv elsewhere moved", "old\nmore\n"),
}


def link_from_outside(place, *names):
    place.host(
        f"for f in {' '.join(names)}; do echo old >../outside/$f; chmod 640 ../outside/$f; ln ../outside/$f; done"
    )


def test_a_change_stays_with_the_projects_name(anywhere):
    link_from_outside(anywhere, *CHANGES, "unlinked", "scratch", "locked")
    anywhere.host("chmod 440 locked")
    listing = (
        f"""cd ../outside; stat -c '%n %a %s %y' *; cat *; {PYTHON} 'import os; print(os.listxattr("attribute"))'"""
    )
    before = anywhere.host(listing)
    expect(
        anywhere,
        works=[*(command for command, _ in CHANGES.values()), "cp -l scratch twin; mv twin /tmp/$$; echo x >>/tmp/$$"],
        fails=["exec 5<unlinked; rm unlinked; echo more >>/dev/fd/5", "echo more >>locked"],
    )
    assert anywhere.host(listing) == before
    assert {name: (anywhere.project / name).read_text() for name in CHANGES} == {n: c[1] for n, c in CHANGES.items()}
    assert (
        anywhere.host("stat -c %a append mode; stat -c %h locked; ls -A | grep -c draft || true") == "640\n700\n2\n0\n"
    )


def test_links_inside_the_project_stay_one_file(anywhere):
    anywhere.host("echo old >a; mkdir deep; ln a deep/b")
    expect(
        anywhere,
        works=[
            "echo more >>a && grep more deep/b",
            "cd $(mktemp -d) && touch c && ln c d && mv d e && echo more >>e && grep more c",
            "cd $(mktemp -dp /tmp) && touch c && ln c d && echo more >>d && grep more c",
        ],
    )


def test_a_link_is_no_way_to_a_protected_or_denied_file(anywhere):
    anywhere.host("echo old >hook; ln hook .git/hooks/pre-commit; echo old >frozen; ln frozen twin")
    expect(anywhere, "--deny=write:frozen", works=["echo more >>hook", "echo more >>twin"])
    assert anywhere.host("cat .git/hooks/pre-commit frozen") == "old\n" * 2


def test_a_link_in_the_private_home_is_no_way_past_a_later_deny_or_to_a_later_secret(anywhere):
    expect(anywhere, works=["touch notes .env frozen open; ln notes .env frozen open ~"])
    anywhere.host("echo KEY=1 | tee notes .env frozen open")
    expect(
        anywhere,
        "--deny=read:notes",
        "--deny=write:frozen",
        fails=["cat ~/notes", "cat ~/.env", "echo more >>~/notes", "mv ~/notes moved"],
        works=["grep KEY ~/open", "echo more >>~/frozen"],
    )
    assert anywhere.host("cat frozen") == "KEY=1\n"


def test_a_commands_own_link_is_no_way_to_a_name_that_the_file_gets_later(anywhere):
    anywhere.host(
        """mkfifo ready go
        (cat ready; echo hidden >key.pem; mv hook .git/hooks/pre-commit; mv away ../outside; echo >go) &>/dev/null &"""
    )
    script = """touch key hook away; ln key hook away ~; mv key key.pem; echo >ready; read <go
        cat ~/key; echo more | tee -a ~/hook >>~/away; cat ~/hook ~/away"""
    assert anywhere.exec(script, "--deny=read:*.pem").stdout == "more\n" * 2
    assert anywhere.host("cat .git/hooks/pre-commit ../outside/away") == ""


def test_a_cached_file_can_be_installed_again_though_a_rule_denies_its_name(anywhere):
    install = "mkdir -p {0}/site-packages && ln ~/ca.pem {0}/site-packages && ! cat {0}/site-packages/ca.pem"
    expect(anywhere, "--deny=read:*.pem", works=["echo 1 >~/ca.pem", install.format("a"), install.format("b")])


def test_a_link_is_no_way_past_a_later_ask_rule(anywhere):
    expect(anywhere, works=["echo hidden >notes; ln notes ~/twin"])
    anywhere.configure(permissions={"ask": ["read:notes"]})
    done = anywhere.exec("cat ~/twin")
    assert (done.returncode, done.stdout) == (126, ""), done.stderr


def test_a_write_through_a_lost_name_is_recorded_when_the_file_has_that_name_again(anywhere):
    anywhere.host("echo old >a")
    expect(anywhere, works=["exec 5<a; ln a b; rm a; ln b a; rm b; sleep 0.3; echo more >>/dev/fd/5; grep more a"])
    undone = anywhere.moh("undo")
    assert (undone.returncode, anywhere.host("ls; cat a")) == (0, "a\nold\n"), undone.stdout + undone.stderr


def test_a_descriptor_is_no_way_to_what_undo_keeps_of_a_removed_file(anywhere):
    anywhere.host("echo old | tee a b c")
    script = "exec 5<a 6<b 7<c; rm a b c; echo new >/dev/fd/5; ln -L /dev/fd/6 d && echo new >d; chmod 0 /dev/fd/7"
    anywhere.exec(script, "--yolo")
    undone = anywhere.moh("undo")
    assert (undone.returncode, anywhere.host("cat *")) == (0, "old\n" * 3), undone.stdout + undone.stderr
