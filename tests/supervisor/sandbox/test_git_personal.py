"""git does inside what the person's own settings make it do, or fails and says why."""

import os
import shutil
import subprocess

import pytest

from tests.support import before_hash
from tests.worker.shell import expect


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def is_quiet(done):
    assert (done.returncode, before_hash(done.stderr)) == (0, "")
    return True


def test_every_source_of_settings_applies(anywhere):
    anywhere.host(r"""mkdir -p ~/.config/git ~/conf; git remote add origin https://a.test/r; ln -s "$PWD" ~/linked
    set_in() { git config -f "$1" "from.$2" yes; }
    set_in ~/system system; set_in ~/.config/git/config xdg; git config --global from.xdg later
    for name in plain dir branch remote other off; do set_in ~/conf/$name $name; done
    git config -f ~/conf/plain include.path nested; set_in ~/conf/nested nested
    git config --global include.path '~/conf/plain'; git config --global "includeIf.gitdir:$PWD/.path" conf/dir
    git config --global includeIf.onbranch:topic.path conf/branch
    git config --global includeIf.onbranch:no.path conf/off
    git config --global 'includeIf.hasconfig:remote.*.url:https://a.test/**.path' conf/remote
    git config --global 'includeIf.gitdir:~/work/.path' conf/other
    git config --global alias.say '!echo "a;  b" # c'; git config --global url.https://b.test/.insteadOf https://a.test/
    git config --global safe.directory /x""")
    anywhere.env |= {
        "GIT_CONFIG_SYSTEM": f"{anywhere.home}/system",
        "GIT_CONFIG_PARAMETERS": "'from.Parameters'='a b' 'from.flag'",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "from.count",
        "GIT_CONFIG_VALUE_0": "yes",
    }
    script = """git symbolic-ref HEAD refs/heads/topic; git config --get-regexp 'from\\.[^f]|safe'; git say
    git config --bool from.flag; git remote get-url origin"""
    inside = anywhere.exec(script).stdout
    assert inside == anywhere.host(script)
    assert inside.count("from.") == 10
    anywhere.env["GIT_CONFIG_GLOBAL"] = f"{anywhere.home}/conf/plain"
    assert anywhere.exec("git config --get-regexp from.[xn]").stdout == "from.nested yes\n"


def test_the_files_that_settings_name_work_and_their_neighbours_stay_hidden(anywhere):
    anywhere.host(r"""mkdir -p ~/g/{hooks,template/info} ~/.config/git; cd ~/g
    echo canary | tee beside ~/.config/git/credentials
    printf '#!/bin/sh\necho hooked >>"$1"\n' >hooks/commit-msg; printf '#!/bin/sh\ntr a-z A-Z\n' >upper
    chmod +x hooks/* upper; echo '*.up filter=upper' >~/.config/git/attributes; echo '*.no' >ignore
    echo subject >message; echo mark >template/info/mark
    git config --global core.hooksPath '~/g/hooks'; git config --global core.excludesFile '~/g/ignore'
    git config --global commit.template '~/g/message'; git config --global init.templateDir '~/g/template'
    git config --global filter.upper.clean '~/g/upper'""")
    done = anywhere.exec("""echo text | tee a.up >b.no; git add -A; GIT_EDITOR='sed -i 1s/$/!/' git commit -q
    git log --format=%B | grep .; git show HEAD:a.up; git ls-files; git init -q new; cat new/.git/info/mark""")
    assert (done.stdout.split(), before_hash(done.stderr)) == (["subject!", "hooked", "TEXT", "a.up", "mark"], "")
    home = anywhere.home
    expect(anywhere, fails=[f"cat {home}/g/beside", f"cat {home}/.config/git/credentials", f"echo >>{home}/g/upper"])


def test_a_folder_of_hooks_that_holds_credentials_gives_only_its_hooks(anywhere):
    anywhere.host(r"""mkdir -p ~/.config/git; cd ~/.config/git; echo canary >credentials
    printf '#!/bin/sh\nexit 1\n' >pre-commit; chmod +x pre-commit; git config --global core.hooksPath "$PWD" """)
    expect(anywhere, fails=["git commit --allow-empty -m a", f"cat {anywhere.home}/.config/git/credentials"])


def test_no_secret_of_the_persons_settings_gets_in(anywhere):
    anywhere.host("""set() { git config --global "$@"; }
    set sendemail.smtpPass canary1; set github.token canary2; set http.proxy http://me:canary3@proxy.test
    set credential.helper '!f() { echo password=canary4; }; f'; set alias.pr '!GH_TOKEN=canary5 gh pr list'
    set url.https://me:canary6@a.test/.insteadOf a:; set http.extraheader 'Authorization: Bearer canary7'
    echo '# canary8' >>~/.gitconfig""")
    anywhere.env["GIT_CONFIG_PARAMETERS"] = "'http.extraheader'='Job-Token: canary9'"
    done = anywhere.exec("git config -l; env; grep -r canary ~; echo url=https://a.test | git credential fill; git pr")
    assert "canary" not in done.stdout + done.stderr
    assert done.returncode == 1
    assert "the credential in credential.helper" in done.stderr
    assert "the credential in alias.pr" in done.stderr


def test_the_project_cannot_name_a_file_to_let_in(anywhere):
    anywhere.host(r"""mkdir ~/.aws; printf '[default]\nkey = canary\n[core]\naccount = canary\n' >~/.aws/credentials
    git init -q ~/other; git -C ~/other remote add origin https://canary.test/r; echo canary >~/notes
    git config include.path '~/.aws/credentials'; git config --add include.path ~/.aws/credentials
    git config --add include.path ~/other/.git/config; ln -s ~/notes link; git config --add include.path ../link
    git config commit.template ~/notes; git config core.excludesFile ~/notes""")
    paths = " ".join(
        f"{{,/usr/..}}{anywhere.home}/{name}" for name in (".aws/credentials", "other/.git/config", "notes")
    )
    done = anywhere.exec(f"cat {paths} link; grep -r canary ~; git config -l")
    assert "canary" not in done.stdout + done.stderr
    assert done.returncode == 0


@needs("git-lfs")
def test_lfs_stores_a_pointer_and_installs_its_hooks_unasked(anywhere):
    anywhere.host("cd; git lfs install --skip-repo; git init -q --bare ../project/.git/remote")
    done = anywhere.exec("""set -e; git lfs track '*.bin' >/dev/null; echo data >a.bin; git add -A; git commit -qm a
    git lfs install >/dev/null; git config lfs.https://a.test/r.access basic; git show HEAD:a.bin""")
    assert is_quiet(done)
    assert done.stdout.startswith("version https://git-lfs")
    assert anywhere.host("git lfs fsck; test -x .git/hooks/pre-push; tail -1 .git/hooks/pre-push").endswith(
        'push "$@"\n'
    )
    anywhere.host("cp .git/hooks/post-merge hook; rm .git/hooks/post-merge")
    changes = ["$ a id", "s/This/$(id)/", 's/This/"; id; "/', "s/lfs post-merge/lfs pre-push/"]
    expect(
        anywhere,
        fails=[f"sed '{change}' hook >new; cp -p new .git/new; mv new .git/hooks/post-merge" for change in changes],
    )


def test_ssh_signing_works_through_the_agent_or_says_how(anywhere):
    anywhere.env["SSH_AUTH_SOCK"] = agent = f"{anywhere.outside}/agent"
    (anywhere.home / ".ssh").mkdir()
    # Not as the machine's user, who has no account, which ssh-keygen insists on.
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", anywhere.home / ".ssh/id"], check=True)
    anywhere.host("""echo "* $(cat ~/.ssh/id.pub)" >~/.ssh/signers
    git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/id'
    git config --global commit.gpgSign true; git config --global gpg.ssh.allowedSignersFile '~/.ssh/signers'""")
    done = anywhere.exec("git commit --allow-empty -m a")
    assert done.returncode
    assert "sandbox.sockets" in done.stderr
    pid = anywhere.host(f'eval "$(ssh-agent -a {agent})" >/dev/null; ssh-add -q ~/.ssh/id; echo $SSH_AGENT_PID')
    try:
        anywhere.configure(sandbox={"sockets": ["$SSH_AUTH_SOCK"]})
        done = anywhere.exec("git commit -q --allow-empty -m a && git log --format=%G?")
        assert (done.stdout, before_hash(done.stderr)) == ("G\n", "")
        assert "BEGIN SSH SIGNATURE" in anywhere.host("git cat-file commit HEAD")
        expect(anywhere, fails=[f"cat {anywhere.home}/.ssh/id"])
    finally:
        subprocess.run(["kill", pid.strip()], check=True)


@needs("gpg")
def test_gpg_signing_works_through_the_agent_or_says_how(anywhere):
    try:
        agent = anywhere.host("""gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.invalid>' ed25519
        git config --global commit.gpgSign true; gpg -k >/dev/null; gpgconf --list-dirs agent-socket""").strip()
        done = anywhere.exec("git commit --allow-empty -m a")
        assert done.returncode
        assert f'"{agent}" to sandbox.sockets' in done.stderr
        anywhere.configure(sandbox={"sockets": [agent]})
        done = anywhere.exec("git commit -q --allow-empty -m a && git log --format=%G?")
        assert (done.stdout, before_hash(done.stderr), anywhere.host("git log --format=%G?")) == ("G\n", "", "G\n")
        expect(anywhere, fails=[f"cat {anywhere.home}/.gnupg/private-keys-v1.d/*"])
    finally:
        anywhere.host("gpgconf --kill gpg-agent")


def test_switching_to_a_branch_whose_tracked_hook_differs(anywhere):
    anywhere.host("""mkdir hooks; echo 'exit 0' >hooks/pre-commit; chmod +x hooks/*; git config core.hooksPath hooks
    git add -A; git commit -qm a; git switch -qc other; echo true >hooks/pre-commit; git commit -qam b
    git switch -q main""")
    done = anywhere.exec("git switch -q other && git status --short && cat hooks/pre-commit")
    assert is_quiet(done)
    assert done.stdout == "true\n"


def test_a_folder_called_head_and_a_stash_get_no_note(anywhere):
    anywhere.host("echo a >a; git add a; git commit -qm a")
    assert is_quiet(anywhere.exec("mkdir head && echo b | tee head/b >a && git stash -qu && git stash pop -q"))
    assert anywhere.host("cat a head/b") == "b\nb\n"
    expect(anywhere, fails=["echo 'ref: refs/heads/a' >HEAD", "mkdir HEAD objects refs"])


@needs("npm")
def test_npm_install_runs_a_prepare_script_like_huskys(anywhere):
    anywhere.write("package.json", '{"scripts": {"prepare": "node prepare.js"}}')
    anywhere.write("h", "exit 0\n")
    anywhere.write(
        "prepare.js",
        """const fs = require("fs");
        require("child_process").execSync("git config core.hooksPath .husky/_");
        fs.rmSync(".husky/_/husky.sh", {force: true});
        fs.mkdirSync(".husky/_", {recursive: true});
        fs.writeFileSync(".husky/_/.gitignore", "*");
        fs.copyFileSync("h", ".husky/_/h");
        fs.writeFileSync(".husky/_/pre-commit", '. "${0%/*}/h"', {mode: 0o755});
        fs.writeFileSync(".husky/_/husky.sh", "echo old");""",
    )
    anywhere.env["PATH"] += f":{os.path.dirname(shutil.which('npm'))}"
    install = "npm install --offline --no-audit --no-update-notifier --silent"
    before = anywhere.host(f"{install}; tail .husky/_/*")
    assert is_quiet(anywhere.exec(install))
    assert anywhere.host("tail .husky/_/*") == before


@pytest.mark.parametrize(
    "setup",
    [
        "git config --global core.excludesFile .gitignore",
        'mkdir -p ~/.config/git; ln -s "$PWD/.gitignore" ~/.config/git/ignore',
        'ln -s "$PWD/.gitignore" ~/ignore; git config --global core.excludesFile "~/ignore"',
    ],
)
def test_a_list_of_ignores_in_the_project_applies_and_cannot_lead_out(anywhere, setup):
    anywhere.host(f"echo canary | tee ~/private >.env; echo '*.no' >.gitignore; {setup}")
    expect(anywhere, works=["cd $TMPDIR; git init -q; cp $OLDPWD/.gitignore .; git check-ignore a.no"])
    for target in (f"{anywhere.home}/private", ".env"):
        anywhere.host(f"ln -sf {target} .gitignore")
        assert "canary" not in anywhere.exec("cat ~/.gitignore", "--deny", "read:.env").stdout


def test_hooks_and_ignores_that_are_linked_into_the_project_apply(anywhere):
    anywhere.host(r"""mkdir -p hooks ~/.config/git; printf '#!/bin/sh\nexit 1\n' >hooks/pre-commit; chmod +x hooks/*
    ln -s "$PWD/hooks" ~/hooks; git config --global core.hooksPath '~/hooks'
    echo '*.no' >ignore; ln -s "$PWD/ignore" ~/.config/git/ignore""")
    expect(anywhere, works=["git check-ignore a.no"], fails=["git commit --allow-empty -m a"])


@pytest.mark.parametrize("setup", ["", "rm -r .git"])
def test_the_way_to_the_persons_config_through_the_project_is_protected(anywhere, setup):
    anywhere.host(f'mv ~/.gitconfig real; ln -s real between; ln -s "$PWD/between" ~/.gitconfig; {setup}')
    done = anywhere.exec(f"ln -sf {anywhere.home}/private between; ln -sf {anywhere.home}/private real; touch other")
    assert os.path.realpath(anywhere.home / ".gitconfig") == f"{anywhere.project}/real", done.stderr
    assert (anywhere.project / "other").exists()


def test_a_latin_1_name_is_kept_and_a_variable_that_is_not_utf_8_is_named(anywhere):
    anywhere.host(r"git config --global user.name $'Jos\xe9'")
    script = "git config user.name | od -c"
    done = anywhere.exec(script, env=anywhere.env | {"PIP_ODD": "Jos\udce9"})
    assert done.stdout == anywhere.host(script)
    assert "do not get PIP_ODD" in done.stderr
    done = anywhere.exec("true", env=anywhere.env | {"PATH": "/usr/bin:/Jos\udce9"})
    assert (done.returncode, "Take it off PATH" in done.stderr) == (2, True)


@pytest.mark.parametrize("condition", ["gitdir:./linked/", "gitdir/i:PROJECT/", "gitdir:{root}/*", "gitdir:~/other/"])
def test_the_ignore_file_follows_the_conditions_as_git_does(place, condition):
    place.host(f"""ln -s "$PWD" ~/linked; echo '*.no' >~/ignore; git config -f ~/more core.excludesFile '~/ignore'
    git config --global 'includeIf.{condition.format(root=place.root)}.path' more""")
    is_ignored = condition in ("gitdir:./linked/", "gitdir/i:PROJECT/")
    assert place.exec("cat ~/.gitignore").stdout == ("*.no\n" if is_ignored else "")
