"""Toolchains in the home folder work as they are, and what lies beside them stays hidden."""

import tempfile
from pathlib import Path

from tests.support import Place
from tests.worker.shell import expect

PROGRAM = "#!/bin/sh\ncat {} >/dev/null\n"
# A program on PATH, and a file that it needs.
TOOLCHAINS = {
    ".pyenv/shims/from-pyenv": "$HOME/.pyenv/versions/3/lib",
    ".cargo/bin/from-rustup": "$HOME/.rustup/toolchains/stable/lib",
    ".nvm/versions/node/v22/bin/from-nvm": "HOME/.nvm/versions/node/v22/lib/node_modules/npm",
    "miniconda3/envs/work/bin/from-conda": "HOME/miniconda3/envs/work/ssl/cacert",
    ".local/share/uv/tools/ruff/bin/from-uv": "HOME/.local/share/uv/python/cpython/lib",
    "store/profile/bin/from-nix": "HOME/store/profile/lib/library",
}
SECRETS = [
    *(".cargo/credentials.toml", ".npmrc", ".nvm/versions/node/v22/.npmrc", "miniconda3/envs/work/.condarc"),
    *(".local/share/uv/credentials/credentials.toml", ".local/share/keyrings/login", ".config/gh/hosts.yml"),
    ".ssh/id_ed25519",
]


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def test_toolchains_work_and_their_credentials_stay_hidden(anywhere):
    home = anywhere.home
    for program, needs in TOOLCHAINS.items():
        put(home / needs.partition("HOME/")[2])
        put(home / program, PROGRAM.format(needs.replace("HOME/", f"{home}/") if needs[0] != "$" else needs))
    for secret in (*SECRETS, "miniconda3/envs/work/conda-meta/history", ".local/bin/other"):
        put(home / secret, "//registry.example/:_authToken=canary\nregistry=https://mirror.example/\n")
    (home / ".local/bin/from-uv").symlink_to(home / ".local/share/uv/tools/ruff/bin/from-uv")
    (home / ".nix-profile").symlink_to("store/profile")
    folders = (".pyenv/shims", ".cargo/bin", ".nvm/versions/node/v22/bin", "miniconda3/envs/work/bin", ".local/bin")
    anywhere.env["PATH"] = ":".join([*(f"{home}/{each}" for each in (*folders, ".nix-profile/bin", "")), "/usr/bin"])
    put(home / ".ssh/config", "Host work\nHostName work.example\n")
    anywhere.configure(sandbox={"read": ["~/.ssh/config"]})
    expect(
        anywhere,
        works=[
            *(program.rpartition("/")[2] for program in TOOLCHAINS),
            *("grep mirror.example ~/.npmrc", "ssh -G work | grep work.example", f"ls {home}/.nvm/versions"),
        ],
        fails=[
            *(f"cat {home}/{secret}" for secret in SECRETS),
            *("grep -r canary ~/.npmrc", f"touch {home}/.pyenv/new", "cat ~/.ssh/id_ed25519"),
        ],
    )


def test_a_link_left_in_the_project_lets_nothing_in(place):
    put(place.home / ".ssh/id_ed25519", "canary")
    place.host(f"mkdir .venv; ln -s {place.home}/.ssh .venv/bin; mkdir tools; ln -s {place.home}/.ssh/id_ed25519 tools")
    place.env["PATH"] += f":{place.project}/.venv/bin:{place.project}/tools"
    expect(place, fails=["cat .venv/bin/id_ed25519", "cat tools/id_ed25519"])


def test_the_private_home_lasts_and_is_one_projects_own(place):
    assert place.exec("mkdir ~/.cache && echo kept >~/.cache/file").returncode == 0
    assert place.exec("cat ~/.cache/file").stdout == "kept\n"
    assert place.exec("cat ~/.cache/file", cwd=place.outside).returncode == 1
    assert not (place.home / ".cache").exists()


def test_a_link_left_in_the_private_home_leads_moh_nowhere(place):
    (place.outside / "pip.conf").write_text("mine")
    assert (
        place.exec(
            f"rm -r ~/.pip; ln -s {place.outside} ~/.pip; ln -sf {place.outside}/pip.conf ~/.gitconfig"
        ).returncode
        == 0
    )
    (place.home / ".gitconfig").write_text('[user]\nname = "New \\"Name\\""\n')
    assert place.exec("git config user.name").stdout == 'New "Name"\n'
    assert (place.outside / "pip.conf").read_text() == "mine"


def test_git_has_the_identity_and_ignores_that_it_has_outside(place):
    put(place.home / ".config/git/ignore", "*.local\n")
    put(place.home / "work", "[user]\n\temail = work@example.invalid ; a comment\n[credential]\n\thelper = canary\n")
    with (place.home / ".gitconfig").open("a") as config:
        config.write(f'[includeIf "gitdir:{place.project}/"]\n\tpath = work\n[includeIf "gitdir:/no/"]\n\tpath = no\n')
    script = "touch notes.local; git config user.email; git status --short"
    assert place.exec(script).stdout == place.host(script) == "work@example.invalid\n"
    assert "canary" not in place.exec("git config -l").stdout


def test_variables_get_in_only_by_name(place):
    place.env |= {"CI_JOB_TOKEN": "one", "NPM_TOKEN": "two", "PIP_INDEX_URL": "https://user:three@mirror.example/"}
    seen = place.exec("env", "--env", "NPM_TOKEN").stdout
    assert "NPM_TOKEN=two" in seen and "CI_JOB_TOKEN" not in seen and "three" not in seen


def test_mohs_state_is_hidden_even_inside_the_project(anywhere):
    anywhere.env["MOH_HOME"] = str(anywhere.project / ".moh")
    expect(
        anywhere, works=["touch ~/file"], fails=["grep -r session_start .moh", "echo {} >.moh/config.json", "mv .moh x"]
    )


def test_a_project_under_tmp_has_no_neighbours(machine):
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        place = Place(Path(root), machine._replace(user=None))
        (place.outside / "note").write_text("")
        expect(place, works=["touch file $(mktemp) ~/file"], fails=["cat ../outside/note", "touch ../beside"])


def test_only_what_is_a_toolchains_comes_with_a_folder_on_path(anywhere):
    home = anywhere.home
    needed = [
        *("python/lib/python3.12/os.py", "node/lib/node_modules/npm/cli.js", "gcc/libexec/gcc/cc1", "gcc/lib/gcc/a.o"),
        *("go/pkg/tool/compile", "go/bin/go", "go/src/fmt/print.go", "jre/lib/modules", "jre/conf/security"),
        *("venv/pyvenv.cfg", "venv/share/jupyter/kernel", "made/share/man/man1/tool.1", "made/lib/data"),
        *("script/share/tool/data", "built/lib/libtool.so.1", "other/bin/tool"),
    ]
    private = [
        *("other/lib/billing.py", "other/share/customers.csv", "other/include/key.h", "other/pkg/tool/main.go"),
        *("other/shims/a.js", "built/.git/HEAD", "built/lib/billing.c", "built/share/tool/data", "script/lib/notes"),
    ]
    for name in (*needed, *private):
        put(home / "src" / name)
    put(home / "diary/monday")
    (home / "src/venv/include").symlink_to(home / "diary")
    for prefix in (home / "src").iterdir():
        put(prefix / "bin/tool")
        anywhere.env["PATH"] += f":{prefix}/bin"
    anywhere.env["PYTHONPATH"] = f"{home}/src/other/lib"
    expect(
        anywhere,
        works=[f"cat {home}/src/{name}" for name in needed],
        fails=[f"cat {home}/src/{name}" for name in (*private, "../diary/monday")],
    )


def test_a_package_deep_in_a_checkout_is_no_installation(anywhere):
    home = anywhere.home
    needed = ["m/pkg/lib/x.jar", "m/venv/pyvenv.cfg", "m/venv/share/kernel", "app/lib/x.jar", "app/share/data"]
    private = ["m/.git/HEAD", "m/pkg/lib/billing.py", "m/pkg/share/customers.csv"]
    for name in (*needed, *private, "../.git/HEAD"):  # A home may be a checkout of dot files.
        put(home / "src" / name)
    for prefix in ("m/pkg", "m/venv", "app"):
        put(home / "src" / prefix / "bin/tool")
        anywhere.env["PATH"] += f":{home}/src/{prefix}/bin"
    works, fails = ([f"cat {home}/src/{name}" for name in names] for names in (needed, private))
    expect(anywhere, works=works, fails=fails)


def test_path_may_reach_the_project_through_a_link_of_the_persons(place):
    """As with a venv that was made under `~/work`, which is a link. The project's own links open nothing."""
    (place.home / "work").symlink_to(place.root)
    place.write(".venv/bin/true", "#!/bin/sh\necho own\n").chmod(0o755)
    (place.outside / "private").write_text("canary")
    (place.project / "planted").symlink_to(place.outside)
    spelled = f"{place.home}/work/project"
    place.env["PATH"] = f"{spelled}/.venv/bin:{spelled}/planted:{place.env['PATH']}"
    assert place.exec("env true; cat planted/private").stdout == "own\n"
