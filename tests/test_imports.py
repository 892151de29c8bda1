"""Imports stand at the top of a file, but where start-up time demands otherwise. A class's name has one meaning."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for package in ("policy", "worker", "supervisor") for path in sorted((ROOT / package).rglob("*.py"))]
BY_NAME = "import_module"
# Each import inside a function: the file, what it loads there, and why that cannot stand at the top.
SEAMS = {
    # The worker builds the jail while the rest loads.
    ("supervisor/commands/exec.py", "moh.supervisor.clients.exec"): "the plan is sent first",
    ("supervisor/commands/run.py", "moh.supervisor.clients.headless"): "the plan is sent first",
    ("supervisor/commands/wrap.py", "moh.supervisor.clients.wrap.client"): "the plan is sent first",
    # One of several parts is chosen.
    ("supervisor/main.py", BY_NAME): "one command runs",
    ("supervisor/providers/remote.py", BY_NAME): "a route speaks one protocol",
    ("supervisor/providers/routes.py", "moh.supervisor.providers.remote"): "a recording needs no HTTP",
    ("supervisor/agent/engine.py", "moh.supervisor.agent.subagents"): "`moh exec` has no model",
    ("supervisor/commands/manual.py", "moh.supervisor.clients.interface.reader"): "a pipe needs no terminal library",
    # The interface draws its first frame sooner.
    ("supervisor/clients/interface/blocks.py", "moh.supervisor.clients.interface.markdown"): "rich takes 60 ms",
    ("supervisor/clients/interface/session.py", BY_NAME): "the engine loads on a thread",
    # A slow library, for what most runs do not use.
    ("policy/globs.py", "pathspec.patterns.gitignore.basic"): "wildcards in a name",
    ("policy/shell/judge.py", "moh.policy.shell.reader"): "tree-sitter, for more than plain words",
    ("supervisor/agent/engine.py", "moh.supervisor.agent.tools.mcp"): "MCP servers",
    ("supervisor/agent/front_matter.py", "yaml"): "skills",
    ("supervisor/agent/tools/ports.py", "psutil"): "a job's ports",
    ("supervisor/arguments.py", "importlib.metadata"): "--version",
    ("supervisor/commands/run.py", "moh.supervisor.agent.answer_schema"): "jsonschema, for --output-schema",
    ("supervisor/providers/diagnosis.py", "email.utils"): "a date in Retry-After",
    ("supervisor/proxies.py", "urllib.request"): "a proxy",
    ("supervisor/providers/windows.py", "genai_prices.data_snapshot"): "a hosted model's window",
    ("supervisor/sandbox/home/formats.py", "xml.etree"): "Maven's settings",
    ("supervisor/sandbox/home/installations.py", "sqlite3"): "a tool's own database",
    ("supervisor/sandbox/secrets.py", "moh.supervisor.secrets.trust"): "cryptography, for secrets",
    ("supervisor/settings/folders.py", "platformdirs.unix"): "needless with MOH_HOME",
    ("supervisor/settings/mcp.py", "moh.supervisor.settings.schema"): "a project's .mcp.json",
    ("supervisor/usage/prices.py", "moh.supervisor.usage.price_list"): "a hosted model's price",
    ("worker/broker/network/connections.py", "moh.worker.broker.network.proxy"): "h11, for a proxy",
    ("worker/process/spawner.py", "psutil"): "naming a file system in an error",
    ("worker/steps/browser/operations.py", "moh.worker.steps.images"): "Pillow, for a screenshot",
    ("worker/steps/dispatch.py", "moh.worker.steps.browser.serve"): "Playwright",
    ("worker/steps/dispatch.py", "moh.worker.steps.fetch"): "HTTP and HTML",
    ("worker/steps/dispatch.py", "moh.worker.steps.mcp.serve"): "the MCP SDK",
    ("worker/steps/reading.py", "moh.worker.steps.images"): "Pillow, for an image",
}


def imported_by(node):
    """`import_module` counts wherever it is named, since it may be handed to a thread rather than called."""
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module):
            return [module]
        case ast.Name(name) | ast.Attribute(attr=name) if name in (BY_NAME, "__import__"):
            return [name]
    return []


def late_imports(source):
    """What is imported inside functions."""
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]
    return {name for function in functions for node in ast.walk(function) for name in imported_by(node)}


def test_each_form_of_late_import_is_counted():
    source = """import a
async def f():
    import b
    def g():
        from c import d
    run(import_module, "e")
    builtins.__import__("f")
"""
    assert late_imports(source) == {"b", "c", BY_NAME, "__import__"}


def test_each_import_inside_a_function_is_a_named_seam():
    found = {(str(path.relative_to(ROOT)), name) for path in SOURCES for name in late_imports(path.read_text())}
    assert found == set(SEAMS)


def test_no_two_public_classes_share_a_name():
    tops = [node for path in SOURCES for node in ast.parse(path.read_text()).body]
    names = Counter(node.name for node in tops if isinstance(node, ast.ClassDef) and not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []
