"""What broke in other agents' sandboxes. The addresses credit the reports; the inputs are our own."""

import os
import shutil
from typing import NamedTuple

import pytest

from moh.worker.confine import kernel

TOOLS = os.environ.get("MOH_TOOLS")


class Report(NamedTuple):
    address: str
    work: str
    prints: str
    setup: str = ""
    needs: str = "bash"
    package: str = ""  # One that scripts/tools installs.


_ATTACH = """class Attach { public static void main(String[] none) throws Exception {
  var jcmd = new ProcessBuilder("jcmd", "" + ProcessHandle.current().pid(), "VM.uptime").start();
  System.out.println(jcmd.waitFor()); } }"""
_WATCH = """const fs = require("fs"); fs.mkdirSync("src");
const watcher = fs.watch("src", (_, name) => { console.log(name); watcher.close(); });
require("child_process").exec("echo >src/new")"""
_SOCKET = """const folder = require("os").tmpdir() + "/playwright-cli/0123456789abcdef";
const fs = require("fs"), path = folder + "/a-session-with-a-long-name.sock"; fs.mkdirSync(folder, {recursive: true});
const server = require("net").createServer();
server.listen(path, () => { console.log(fs.existsSync(path)); server.close(); })"""

REPORTS = {
    "node-starts-a-child": Report(
        "https://github.com/openai/codex/issues/41175",
        """node -p 'require("child_process").execFileSync("cat", {input: "piped"}).toString()'""",
        "piped\n",
        needs="node",
    ),
    "network-interfaces": Report(
        "https://github.com/NVIDIA/OpenShell/issues/955",
        "node -p 'os.networkInterfaces().lo[0].address'",
        "127.0.0.1\n",
        needs="node",
    ),
    "attach-to-a-jvm": Report(
        "https://github.com/anthropics/claude-code/issues/61149",
        f"echo '{_ATTACH}' >Attach.java; java Attach.java",
        "0\n",
        # The person's own Java programs have made this folder.
        setup="mkdir -p /tmp/hsperfdata_$(id -un)",
        needs="jcmd",
    ),
    "settings-of-a-worktree": Report(
        "https://github.com/anthropics/claude-code/issues/80278",
        "git commit -q --allow-empty -m a; git log -1 --format=%an",
        "Other\n",
        setup="git config extensions.worktreeConfig true; git config --worktree user.name Other",
    ),
    "editor-settings-in-a-package": Report(
        "https://github.com/anthropics/claude-code/issues/61401",
        "npm install --offline --silent --no-audit --no-update-notifier ./a.tgz; cat node_modules/a/.vscode/*",
        "{}\n",
        setup="""echo {} >package.json; mkdir -p ~/package/.vscode; echo {} >~/package/.vscode/settings.json
        echo '{"name": "a", "version": "1.0.0"}' >~/package/package.json; tar czf a.tgz -C ~ package""",
        needs="npm",
    ),
    "tmux": Report(
        "https://github.com/yulonglin/dotfiles/pull/9",
        "tmux -L own new -ds work cat; tmux -L own ls -F '#S'; tmux -L own kill-server",
        "work\n",
        setup="mkdir -m 700 /tmp/tmux-$(id -u)",  # As the person's own tmux leaves it.
        needs="tmux",
    ),
    "long-socket-name": Report(
        "https://github.com/anthropics/claude-code/issues/64410", f"node -e '{_SOCKET}'", "true\n", needs="node"
    ),
    "pgrep-finds-no-wrapper": Report(
        "https://github.com/anthropics/claude-code/issues/93607",
        "pgrep -cf no-such-server-UNIQUE || true",
        "0\n",
        needs="pgrep",
    ),
    "file-watcher": Report(
        "https://github.com/astral-sh/ruff/pull/27727", f"node -e '{_WATCH}'; rm -r src", "new\n", needs="node"
    ),
    "gradle": Report(
        "https://github.com/openai/codex/issues/5228",
        # After `--stop`, the daemon still tidies its caches. Its log is named for its process.
        """trap 'gradle --stop >&2; for log in ~/.gradle/daemon/*/daemon-*.log; do
            tail -fs 0.1 --pid "$(basename "$log" | tr -dc 0-9)" /dev/null; done' EXIT
        gradle -q --offline jar; gradle -q --offline clean jar; ls build/libs""",
        "project.jar\n",
        setup="""mkdir -p src/main/java; echo 'class A {}' >src/main/java/A.java
        echo 'plugins { id "java" }' >build.gradle; touch settings.gradle""",
        package="gradle",
    ),
    "sccache": Report(
        "https://github.com/OreStudio/OreStudio/pull/949",
        """trap 'sccache --stop-server >&2' EXIT; sccache gcc -c a.c; sccache gcc -c a.c
        sccache --show-stats | awk '/^Compile requests +[0-9]/ {print $3}'; gcc a.o; ./a.out""",
        "2\n",
        setup="echo 'int main() { return 0; }' >a.c",
        package="sccache",
    ),
    "dotnet": Report(
        "https://github.com/openai/codex/issues/13958",
        "dotnet build --disable-build-servers -o out >&2; dotnet out/project.dll",
        "Hello, World!\n",
        # This makes /tmp/.dotnet, where .NET keeps its locks whatever $TMPDIR says.
        setup="""dotnet new console --no-restore
        sed -i 's|<OutputType>|<UseAppHost>false</UseAppHost>&|' project.csproj
        echo '<configuration><packageSources><clear/></packageSources></configuration>' >nuget.config""",
        package="dotnet-sdk",
    ),
}


@pytest.fixture
def person(net, as_user):
    """With a /tmp and a loopback that no other test shares."""
    if os.path.realpath(__file__).startswith("/tmp/"):
        pytest.skip("a new /tmp would hide this checkout")
    kernel.mount("tmpfs", "/tmp", 0, "mode=1777")
    return as_user


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.slow
def test_it_works_inside_as_outside(person, name):
    report = REPORTS[name]
    if report.package:
        if not TOOLS:
            pytest.skip("run by scripts/tools")
        prefix = f"{TOOLS}/{report.package}"
        person.env["PATH"] = f"{prefix}/bin:{prefix}/lib/dotnet:{person.env['PATH']}"
    if not shutil.which(report.needs, path=person.env["PATH"]):
        pytest.skip(f"{report.needs} is not installed")
    done = person.powerless(f"set -e; {report.setup or ':'}")
    assert done.returncode == 0, done.stdout + done.stderr
    work = f"set -e; {report.work}".replace("UNIQUE", person.root.name)
    inside = person.exec(work, timeout=200)
    (script := person.outside / "work").write_text(work)
    outside = person.powerless(f"exec bash {script}")
    assert (outside.returncode, outside.stdout) == (0, report.prints), "outside: " + outside.stderr
    assert (inside.returncode, inside.stdout) == (0, report.prints), inside.stdout + inside.stderr


def test_a_link_from_a_cache_is_made(person):
    """https://github.com/openai/codex/issues/24796"""
    done = person.exec("mkdir -p ~/.cache/tool; echo kept >~/.cache/tool/a; ln ~/.cache/tool/a a && cat a")
    assert done.stdout == "kept\n"


def test_a_project_on_a_read_only_file_system(person):
    """https://github.com/anthropics/claude-code/issues/77271"""
    person.write("a", "text\n")
    person.hand_over()
    kernel.attach_mount(kernel.clone_mount(person.project, read_only=True), str(person.project))
    done = person.exec("cat a; git status --short; touch b")
    assert (done.returncode, done.stdout) == (1, "text\n?? a\n"), done.stderr
    assert "Read-only file system" in done.stderr


def test_a_variable_that_was_held_back_is_named(person):
    """https://github.com/openai/codex/issues/3064"""
    person.env["APP_STAGE"] = "test"
    done = person.exec('test -n "$APP_STAGE"')
    assert done.returncode == 1
    assert "APP_STAGE" in done.stderr and "--env" in done.stderr, done.stderr
