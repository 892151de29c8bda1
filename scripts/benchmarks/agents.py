"""moh and its peers, each set up to talk to the scripted model and to run shell commands without a question."""

import json
import os
import shutil
from itertools import pairwise
from pathlib import Path
from statistics import median

from scripts.benchmarks.harness import run
from scripts.benchmarks.model import ScriptedModel
from tests.support import MOH


def installed(pattern):
    folder = Path(os.environ["MOH_BENCH_PEERS"], "node_modules").absolute()
    found = sorted(folder.glob(pattern), key=lambda path: len(str(path)))  # The plain build, before its variants.
    assert found, f"there is no {pattern} in {folder}. Remove that folder, and scripts/bench installs it anew"
    return found[0]


def configure(place, name, text):
    (path := place.home / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Agent:
    protocol = "openai-compat"
    namespaces = True

    def __init__(self, place):
        self.place = place

    def shell(self, command):
        return "bash", {"command": command}

    def race(self, steps, first=""):
        """The shell works out each square, so one that comes back to the model shows that its command ran."""
        calls = [self.shell(f"{first}echo square=$(({n} * {n}))=") for n in range(steps)]
        with ScriptedModel(calls, self.protocol) as model:
            done = run(self.place, *self.command(model), "go", namespaces=self.namespaces, weigh=True)
        results = model.results()
        right = sum(f"square={n * n}=" in result for n, result in enumerate(results))
        assert right == steps, f"{type(self).__name__} ran {right} of {steps} steps: {results[-1:]}"
        return {
            "first request": model.asked[0] - done.began,
            "a step": median(later - earlier for earlier, later in pairwise(model.asked)),
            "whole run": done.ms,
            "largest process": done.largest_mb,
        }


class Moh(Agent):
    def __init__(self, place, *flags, namespaces=True):
        self.place, self.flags, self.namespaces = place, flags or ["--allow=bash"], namespaces

    def command(self, model):
        model.serve_to(self.place)
        return [MOH, "run", "--max-iterations=100000", *self.flags]


class Codex(Agent):
    """The only peer that sandboxes its commands. Its binary is started directly, without npm's wrapper."""

    protocol = "openai"

    def shell(self, command):
        return "exec_command", {"cmd": command, "login": False}

    def command(self, model):
        settings = f"""
            model = "model"
            model_provider = "scripted"
            sandbox_mode = "workspace-write"
            analytics.enabled = false
            features.plugins = false
            model_providers.scripted = {{ name = "scripted", base_url = "{model.url}", wire_api = "responses" }}
        """
        configure(self.place, ".codex/config.toml", settings)
        return [installed("@openai/codex-linux-*/vendor/*/bin/codex"), "exec", "--json"]


class Pi(Agent):
    def command(self, model):
        service = {"api": "openai-completions", "baseUrl": model.url, "apiKey": "none", "models": [{"id": "model"}]}
        configure(self.place, ".pi/agent/models.json", json.dumps({"providers": {"scripted": service}}))
        return [
            shutil.which("node"),
            installed(".bin/pi"),
            "--offline",
            "--mode",
            "json",
            "--model",
            "scripted/model",
            "--print",
        ]


class Opencode(Agent):
    def command(self, model):
        service = {"npm": "@ai-sdk/openai-compatible", "models": {"model": {}}, "options": {"baseURL": model.url}}
        settings = {"model": "scripted/model", "provider": {"scripted": service}, "permission": "allow"}
        configure(self.place, ".config/opencode/opencode.json", json.dumps(settings))
        return [installed("opencode-linux-*/bin/opencode"), "run", "--pure", "--format=json"]
