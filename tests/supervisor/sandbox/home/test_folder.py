"""A private home belongs to a folder, not to its path."""

import os
import shutil
from hashlib import sha256

from tests.supervisor.sandbox.test_toolchains import put
from tests.worker.shell import expect

KEEP, RECALL = "echo token >~/kept", "cat ~/kept"


def test_a_new_project_at_an_old_path_gets_a_fresh_home(anywhere):
    assert anywhere.exec(KEEP).returncode == 0
    anywhere.host("cd ..; rm -rf project; git init -q project")  # Most file systems give it the same inode number.
    assert anywhere.exec(f"{RECALL}; git config user.name").stdout == "Test\n"


def test_a_project_keeps_its_home_when_it_is_changed_or_moved(place):
    assert place.exec(KEEP).returncode == 0
    place.host("rm -rf .git; git init -q; touch new; chmod 700 .; cd ..; mv project moved; git init -q project")
    assert place.exec(RECALL, cwd=place.root / "moved").stdout == "token\n"
    assert place.exec(RECALL).stdout == ""


def home_named_for_the_path(place):
    """As moh 0.1.0 left it."""
    home = place.moh_home / "cache/homes" / sha256(os.fsencode(place.project)).hexdigest()[:16]
    home.mkdir(parents=True)
    (home / "kept").write_text("token\n")
    return home


def test_a_home_named_for_the_path_stays_in_place_for_that_project_alone(place):
    home = home_named_for_the_path(place)
    assert place.exec(f"{RECALL}; echo ~").stdout == f"token\n{home}\n"
    place.host("cd ..; mv project moved; mv outside project")  # That folder is older than the home too.
    assert place.exec(RECALL).stdout == ""
    assert place.exec(RECALL, cwd=place.root / "moved").stdout == "token\n"


def test_a_home_named_for_the_path_is_not_for_a_younger_project(place):
    home_named_for_the_path(place)
    assert place.moh("rules").returncode == 0  # File times are too coarse to order what happens at once.
    place.host("cd ..; rm -rf project; git init -q project")
    assert place.exec(f"{RECALL}; echo ran").stdout == "ran\n"


def test_a_home_with_older_seeds_gets_the_new_git_settings(place):
    home = place.exec("echo ~").stdout.strip()
    place.host(f"sed -i 's/trustctime = false//' {home}/.gitconfig {home}.seeds")
    assert place.exec("git config core.trustctime").stdout == "false\n"


def test_what_0_1_0_put_in_a_home_makes_way_and_what_commands_put_there_stays(place):
    home = home_named_for_the_path(place)
    put(place.home / ".local/share/uv/python/cpython-3/lib")
    put(place.home / ".ssh/config", "mine\n")
    links = {name: str(place.home / name) for name in (".local/share/uv/python", ".ssh")}
    for name, target in links.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(target)
    files = {".npmrc": "", ".pip/pip.conf": "[global]\nindex-url = https://gone.example\n"}
    put(home / ".pip/pip.conf", files[".pip/pip.conf"])
    put(home / ".npmrc", "fund=false\n")
    home.with_suffix(".seeds").write_text(repr((files, links)))
    place.configure(sandbox={"read": ["~/.ssh/config"]})
    expect(
        place,
        works=["cat ~/kept ~/.npmrc ~/.ssh/config", "cd ~/.local/share/uv/python && cat cpython-3/lib && mkdir new"],
        fails=["cat ~/.pip/pip.conf"],
    )


def test_what_is_let_in_is_at_its_usual_place_for_as_long_as_it_is(anywhere):
    put(anywhere.home / ".config/gh/config.yml", "editor: theirs\n")
    put(anywhere.home / ".config/other/token", "canary")
    assert anywhere.exec("mkdir -p ~/.config/gh; echo 'editor: own' >~/.config/gh/config.yml").returncode == 0
    show = "gh config get editor" if shutil.which("gh") else "cut -c9- ~/.config/gh/config.yml"
    anywhere.configure(sandbox={"read": ["~/.config/gh"]})
    expect(
        anywhere,
        works=[f"{show} | grep theirs", "mkdir ~/.config/new"],
        fails=["touch ~/.config/gh/new", "cat ~/.config/other/token", "cat ~/.config/gh/../other/token"],
    )
    anywhere.configure(sandbox={})
    assert anywhere.exec(show).stdout == "own\n"


def test_a_folder_that_the_person_moved_is_at_the_usual_place(place):
    put(place.outside / "gh/config.yml", "theirs")
    put(place.outside / "pip/pip.conf", "[global]\ntimeout = 7\n")
    place.env["XDG_CONFIG_HOME"] = str(place.outside)
    place.configure(sandbox={"read": [str(place.outside / "gh")]})
    config = "${XDG_CONFIG_HOME:-~/.config}"
    expect(place, works=[f"grep theirs {config}/gh/config.yml", f"grep 7 {config}/pip/pip.conf", f"mkdir {config}/new"])


def test_letting_in_the_whole_home_leaves_tools_their_caches(place):
    for name in (".cache/uv/a", ".cache/models/a", ".cargo/registry/a", "notes/a"):
        put(place.home / name)
    place.configure(sandbox={"read": ["~"]})
    works = ["cat ~/.cache/models/a ~/notes/a", "mkdir -p ~/.cache/uv/b ~/.cargo/registry/b ~/.config/b"]
    expect(place, works=works, fails=["touch ~/notes/b"])
