"""What a command was kept from is named, and what `read` rules and `sandbox.devices` let in."""

import os
import shutil
import subprocess

import pytest

from tests.support import call, events
from tests.worker.shell import expect

QUIETLY = "exec >/dev/null 2>&1\n"


def put(path, text="canary\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def notes(place, *commands):
    """The sandbox's notes on each command of one conversation."""
    done = place.run([call("bash", command=QUIETLY + command) for command in commands], "--allow", "bash")
    outputs = [result["output"] for result in events(done, "tool_result")]
    assert len(outputs) == len(commands), done.stderr
    return [[line for line in output.splitlines() if "sandbox blocked" in line] for output in outputs]


def test_what_a_command_names_is_told_whatever_it_prints(anywhere):
    root, home = anywhere.root, anywhere.home
    wanted = {
        "cat ../lib/x": put(root / "lib/x"),
        f"ls {root}/wheels; true": put(root / "wheels/a.whl").parent,
        "test -e ~/.config/sometool/config; true": put(home / ".config/sometool/config"),
        f"{home}/tools/hello": put(home / "tools/hello", "#!/bin/sh\n"),
        "cat link; true": put(root / "data/file"),
    }
    (home / "tools/hello").chmod(0o755)
    (anywhere.project / "link").symlink_to(root / "data/file")
    for (note,), path in zip(notes(anywhere, *wanted), wanted.values(), strict=True):
        assert f"reading {path}:" in note and "sandbox.read" in note


def test_git_is_told_of_a_repository_that_lies_around_the_project(anywhere):
    anywhere.host("mv .git ..; echo {} >moh.json")
    (note,), other = notes(anywhere, "git status", "false")
    assert f"reading {anywhere.root}/.git:" in note and "start moh at the repository's top" in note
    assert other == []


def test_what_a_silent_program_looks_for_is_told_in_each_conversation(anywhere):
    put(anywhere.home / ".config/sometool/config")
    put(anywhere.home / ".config/other/config")
    put(anywhere.root / "lib/x")
    anywhere.write("settings.sh", "test -e ~/.config/sometool/config; exit 0")
    anywhere.write("data.sh", "cat ../lib/x; exit 0")
    anywhere.host("git init -q --bare ../remote.git; git remote add origin ../remote.git")
    for _ in range(2):
        nothing, (settings,), again, (data,), data_again, (remote,) = notes(
            anywhere, "true", "sh settings.sh", "sh settings.sh", "sh data.sh", "sh data.sh", "git fetch"
        )
        assert f"{anywhere.home}/.config/sometool:" in settings and f"{anywhere.root}/lib" in data
        assert f"{anywhere.root}/remote.git" in remote
        assert nothing == again == data_again == []


def test_usual_probes_and_missing_paths_get_no_note(anywhere):
    for name in (".bashrc", ".profile", ".inputrc", ".config/sometool/config", ".cache/pip/x", ".pip/other"):
        put(anywhere.home / name, "")
    for name in ("package.json", "pyproject.toml", ".editorconfig", "node_modules/x/index.js", "lib/x"):
        put(anywhere.root / name, "{}")
    anywhere.write(
        "walk.sh", "cat ../package.json ../pyproject.toml ../.editorconfig; ls ../node_modules ~/.pip/pip.conf; exit 0"
    )
    commands = (
        *("bash -lic true; git status; python3 -c 'import ssl'; id; ls -la ~ / ..; true", "sh walk.sh"),
        *("echo ../lib/x", "cat ../lib/missing ~/.config/sometool/missing /missing", "git log; cat nothing"),
    )
    assert notes(anywhere, *commands) == [[]] * len(commands)


def test_a_file_tool_does_not_use_up_a_note(anywhere):
    put(anywhere.home / ".config/sometool/config")
    anywhere.write("late.sh", "until [ -e go ]; do sleep 0.01; done; test -e ~/.config/sometool/config; echo looked")
    replies = [
        call("bash", command="sh late.sh; sleep 60", background=True),
        call("write", path="go", content=""),
        call("job", action="read", id=1, text="looked"),
        call("read", path="late.sh"),
        call("bash", command="true"),
    ]
    *_, read, command = events(anywhere.run(replies, "--allow", "bash", "--allow", "write"), "tool_result")
    assert "sometool:" not in read["output"] and "sometool:" in command["output"]


def test_nothing_shows_what_is_watched(anywhere):
    put(anywhere.home / ".config/sometool/config")
    done = anywhere.exec("ls -A ~/.config | grep sometool; mkdir ~/.config/sometool && echo made")
    assert done.stdout == "made\n"


def test_credentials_get_the_remedy_that_fits(anywhere):
    put(anywhere.home / ".ssh/id_ed25519")
    put(anywhere.home / ".aws/credentials")
    (ssh,), (aws,) = notes(anywhere, "cat ~/.ssh/id_ed25519", f"cat {anywhere.home}/.aws/credentials")
    assert "sandbox.sockets" in ssh and "secrets" in aws and "sandbox.read" not in ssh + aws
    ((whole,),) = notes(anywhere, f"ls {anywhere.home}")
    assert "only what is needed" in whole


def test_a_variable_that_was_left_out_is_named(anywhere):
    anywhere.env |= {"STAGE": "test", "OTHER": "x"}
    (note,), again, others = notes(anywhere, "echo $STAGE", "echo $STAGE", "OTHER=1; echo $OTHER $UNSET $HOME STAGE")
    assert "--env STAGE" in note and again == others == []


def test_a_read_rule_reaches_commands_as_far_as_its_glob(anywhere):
    out = anywhere.outside
    for name in (
        "data/a",
        "data/deep/b",
        "data/denied",
        "some/x.csv",
        "some/x.txt",
        "some/in/y.csv",
        "some/.env",
        "beside",
    ):
        put(out / name, f"{name}\n")
    (out / "some/link.csv").symlink_to(out / "beside")
    flags = ("--allow", f"read:{out}/data/**", "--allow", f"read:{out}/some/*.csv", "--allow", "read")
    flags += ("--allow", f"read:{out}/some/.e*")
    names = "data/a data/deep/b data/denied some/x.csv some/x.txt some/in/y.csv some/link.csv some/.env beside"
    script = f"cd {out}; cat {names}; touch data/new && echo wrote"
    done = anywhere.exec(script, *flags, "--deny", f"read:{out}/data/denied")
    assert done.stdout.split() == ["data/a", "data/deep/b", "some/x.csv"]


def test_an_untrusted_read_rule_does_not(anywhere):
    file = put(anywhere.outside / "file")
    anywhere.write("moh.json", f'{{"permissions": {{"allow": ["read:{anywhere.outside}/**"]}}}}')
    done = anywhere.exec(f"echo ran; cat {file}")
    assert done.stdout == "ran\n"


@pytest.mark.parametrize("rule", ["~/**", "{root}/**", "/**"])
def test_a_wide_read_rule_opens_no_credential_and_nothing_of_mohs(anywhere, rule):
    home = anywhere.home
    put(home / "notes/a", "notes\n")
    closed = [put(home / name) for name in (".ssh/id", ".aws/credentials", ".config/gh/hosts.yml", ".pypirc")]
    closed += [put(anywhere.moh_home / "canary"), "~/.ssh/id", "~/.config/gh/hosts.yml"]
    flags = ("--allow", f"read:{rule.format(root=anywhere.root)}", "--allow", "read:~/.ssh/**")
    done = anywhere.exec(f"cat ~/notes/a {home}/notes/a {' '.join(map(str, closed))}", *flags)
    assert done.stdout == "notes\nnotes\n", done.stderr


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="it makes device files")
def test_devices_are_let_in_but_no_disk_memory_or_terminal(anywhere):
    dev = anywhere.outside
    nodes = {"gpu0": "c 1 5", "random": "c 1 9", "mem": "c 1 1", "tty": "c 4 63", "disk": "b 240 0"}
    making = "".join(f"mknod -m 666 {dev}/{name} {numbers}; " for name, numbers in nodes.items())

    def run(command):
        argv = anywhere.argv("exec", "--allow", "bash", "--", command)
        script = f'mount -t tmpfs -o mode=755 tmpfs {dev}; {making} exec "$@"'
        options = {"cwd": anywhere.project, "env": anywhere.env, "stdin": subprocess.DEVNULL, "timeout": 60}
        return subprocess.run(
            ["unshare", "-m", "sh", "-ec", script, "-", *argv], capture_output=True, text=True, **options
        )

    blocked = run(f"head -c1 {dev}/gpu0")
    assert blocked.returncode and "sandbox.devices" in blocked.stderr
    anywhere.configure(sandbox={"devices": [f"{dev}/gpu*", str(dev)]})
    entropy_count = f"import fcntl; print(len(fcntl.ioctl(open('{dev}/random', 'r+b', 0), 0x80045200, bytes(4))))"
    done = run(
        f'cd {dev}; head -c3 gpu0 | wc -c; cp /etc/group gpu0 && python3 -c "{entropy_count}"; rm gpu0 || echo kept'
    )
    assert done.stdout.split() == ["3", "4", "kept"], done.stderr
    assert f"leaves out {dev}/disk, {dev}/mem, {dev}/tty:" in done.stderr


def test_a_wide_read_rule_opens_no_credential_that_the_person_keeps_elsewhere(anywhere):
    home = anywhere.home
    names = ("x/gh/hosts.yml", "x/pip/pip.conf", "c/credentials.toml", "npmrc", "netrc", "kube", "local.gitconfig")
    closed = [put(home / name, "# canary\n") for name in names]
    moved = {"XDG_CONFIG_HOME": "x", "CARGO_HOME": "c", "NPM_CONFIG_USERCONFIG": "npmrc", "NETRC": "netrc"}
    anywhere.env |= {variable: f"{home}/{name}" for variable, name in (moved | {"KUBECONFIG": "kube"}).items()}
    anywhere.host("git config --global include.path local.gitconfig; echo notes >~/x/notes")
    done = anywhere.exec(f"cat {home}/x/notes {' '.join(map(str, closed))}", "--allow", "read:~/**")
    assert done.stdout == "notes\n", done.stderr


def test_a_package_managers_settings_above_the_project_are_named(anywhere):
    put(anywhere.root / ".yarnrc.yml")
    anywhere.write("look", "cat ../.yarnrc.yml 2>/dev/null; true")
    assert f"{anywhere.root}/.yarnrc.yml" in anywhere.exec("bash look").stderr


def test_the_remedy_for_a_tools_settings_is_their_copy(anywhere):
    told = anywhere.exec(f"cat {put(anywhere.home / '.npmrc')}").stderr
    assert "~/.npmrc" in told and "sandbox.read" not in told


def test_what_an_environment_sets_on_activation_stays_hidden(anywhere):
    prefix = anywhere.home / ".conda/envs/any"
    anywhere.write("environment.yml", "name: any\n")
    works = [f"cat {put(prefix / 'etc/conda/activate.d/gdal.sh')}"]
    hidden = ("etc/conda/activate.d/env_vars.sh", "bin/postactivate")
    expect(anywhere, works=works, fails=[f"cat {put(prefix / name)}" for name in hidden])


def test_a_local_remote_is_named_whole(anywhere):
    anywhere.host("git init -q --bare ../far.git; git remote add far ../far.git")
    assert f"reading {anywhere.root}/far.git: " in anywhere.exec("git fetch far").stderr
