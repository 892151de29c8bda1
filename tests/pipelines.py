"""Runs the recipes in docs/ci.md as their services would: as an ordinary user, under a container's filter."""

import re
import subprocess
from base64 import b64decode
from pathlib import Path

import yaml

from tests.netns import PUBLIC
from tests.support import MOH

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```yaml\n# (\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RECIPES = dict(BLOCK.findall((ROOT / "docs/ci.md").read_text()))
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
JOB_TOKEN, NPM_TOKEN, MODEL_KEY = "value-of-the-job-token", "value-of-the-npm-token", "value-of-the-model-key"
PROGRAMS = {
    "moh": f'[ "$1" = doctor ] && [ -z "$WITH_DOCTOR" ] || exec {MOH} "$@"',  # The doctor takes seconds.
    "gh": "echo username=x; echo password=$GH_TOKEN",
}


def _has_job_token(request):
    return b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).endswith(f":{JOB_TOKEN}".encode())


class Service:
    """It hosts the place's project, whose branch `stranger` is the change under review."""

    def __init__(self, place, net):
        self.place, self.printed = place, ""
        self._forge = net.web(PUBLIC, 443, name="git.example", tls=True)
        (tools := place.root / "tools/bin").mkdir(parents=True)
        for name, text in PROGRAMS.items():
            (tools / name).write_text(f"#!/bin/sh\n{text}\n")
            (tools / name).chmod(0o755)
        place.env |= {"PATH": f"{tools}:{place.env['PATH']}", "GIT_SSL_CAINFO": str(net.certificate)}

    def publish(self, name, *, private=True):
        """Serves the project as plain files, and returns its address."""

        def guarded(body):
            refusal = (401, {"WWW-Authenticate": "Basic"}, "")
            return lambda request: refusal if private and not _has_job_token(request) else body

        self.place.host("git update-server-info")
        folder = self.place.project / ".git"
        for path in filter(Path.is_file, folder.rglob("*")):
            self._forge.pages[f"/team/{name}.git/{path.relative_to(folder)}"] = guarded(path.read_bytes())
        return f"https://git.example/team/{name}.git"

    def commit(self, branch):
        return self.place.host(f"git rev-parse {branch}").strip()

    def shell(self, argv, cwd, env):
        """Whether it succeeded."""
        self.place.hand_over()
        done = subprocess.run(
            [*self.place.machine.prefix, *argv], cwd=cwd, env=self.place.env | env, text=True, timeout=120,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        self.printed += done.stdout
        return done.returncode == 0


class GitHub(Service):
    def __init__(self, place, net):
        super().__init__(place, net)
        self._workspace, self._temp, action = (place.root / name for name in ("workspace", "temp", "action"))
        self.results = self._temp / "moh"
        for folder in (self._workspace, self._temp, action / "scripts"):
            folder.mkdir(parents=True)
        (action / "scripts/setup").symlink_to("/bin/true")
        (action / ".venv").symlink_to(place.root / "tools")
        self._env = {"RUNNER_TEMP": str(self._temp), "GITHUB_ACTION_PATH": str(action)}

    def run(self, name, **inputs):
        workflows = [yaml.safe_load(text) for path, text in RECIPES.items() if path.startswith(".github")]
        (job,) = (each["jobs"][name] for each in workflows if name in each["jobs"])
        context = {
            "github.token": JOB_TOKEN,
            "github.event.pull_request.head.sha": self.commit("stranger"),
            "secrets.ANTHROPIC_API_KEY": MODEL_KEY,
            "secrets.NPM_TOKEN": NPM_TOKEN,
        }
        return all(self._step(step, context, self._env, inputs) for step in job["steps"])

    def _step(self, step, context, env, inputs):
        env = env | {name: context[value.strip("${ }")] for name, value in step.get("env", {}).items()}
        match step.get("uses", "").partition("@")[0]:
            case "":
                assert "${{" not in step["run"]
                return self.shell(["bash", "-eo", "pipefail", "-c", step["run"]], self._workspace, env)
            case "actions/checkout":
                assert step["with"].get("ref") is None and step["with"]["persist-credentials"] is False
                clone = 'test -d .git || git clone -q "$1" .; git remote set-url origin "$2"'
                argv = ["sh", "-ec", clone, "checkout", self.place.project, self.publish("shop")]
                return self.shell(argv, self._workspace, env)
            case "actions/upload-artifact":
                return step["with"]["path"].replace("${{ runner.temp }}", str(self._temp)) == str(self.results)
        given = {name: each.get("default") for name, each in ACTION["inputs"].items()} | step["with"] | inputs
        assert given.keys() == ACTION["inputs"].keys()
        context = {f"inputs.{name}": "false" if value is False else value for name, value in given.items()}
        return all(self._step(inner, context, env, {}) for inner in ACTION["runs"]["steps"])


class GitLab(Service):
    def __init__(self, place, net):
        super().__init__(place, net)
        self.results = place.outside / "results"

    def run(self, name):
        pipeline = yaml.safe_load(RECIPES["moh.yml"])
        env = pipeline[name].get("variables", {}) | {
            "CI_PROJECT_URL": self.publish("shop").removesuffix(".git"),
            "CI_JOB_TOKEN": JOB_TOKEN,
            "CI_COMMIT_SHA": self.commit("main"),
            "ANTHROPIC_API_KEY": MODEL_KEY,
            "NPM_TOKEN": NPM_TOKEN,
        }
        if name == "review":
            env |= {"CI_COMMIT_SHA": self.commit("stranger"), "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
        # The runner checks each line's status, which `set -e` does not do inside `a && b`.
        lines = [f"{{ {line}; }} || exit" for line in pipeline["default"]["before_script"] + pipeline[name]["script"]]
        return self.shell(["bash", "-c", "\n".join(lines)], self.place.outside, env)


class Kubernetes(Service):
    def __init__(self, place, net):
        super().__init__(place, net)
        self.results = place.outside

    def run(self):
        job = yaml.safe_load(RECIPES["fleet.yml"])["spec"]
        (container,) = job["template"]["spec"]["containers"]
        env = {each["name"]: each.get("value", MODEL_KEY) for each in container["env"]} | {"RESULTS": str(self.results)}
        for address in env["REPOSITORIES"].split():
            self.publish(Path(address).stem, private=False)
        argv = container["command"] + container["args"]
        indexes = map(str, range(job["completions"]))
        return all(self.shell(argv, self.place.home, env | {"JOB_COMPLETION_INDEX": index}) for index in indexes)
