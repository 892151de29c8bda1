"""Planning one server's jail, and how the server is started in it.

Guarantees: it reads the project, the system and what its `sandbox` key names, and changes only its own home, its
scratch space and what that key names. It gets nothing that the settings give to commands. The jail that installs it
has the commands' network, so of the project it reads only the scripts that the command names, and no path of that key.
It has a home of its own, which the running server can only read.
Does not: protect a server whose code lies in the project from the commands that change the project.
"""

import os
import re
from collections.abc import Iterator
from importlib.metadata import version

from msgspec.structs import astuple, replace

from moh.policy.fence import within
from moh.policy.patterns import Words
from moh.policy.rules import Rule, reaches_past_fence
from moh.supervisor.errors import Failure
from moh.supervisor.sandbox import plans
from moh.supervisor.sandbox.fence import own_code
from moh.supervisor.sandbox.ways import leads_into, way_to
from moh.supervisor.secrets.vault import Vault
from moh.supervisor.settings.mcp import starts_online
from moh.supervisor.settings.records import digest
from moh.supervisor.settings.values import McpServer, SandboxSettings, Settings
from moh.worker.protocol.plan import Plan
from moh.worker.protocol.steps import StartServer

_LEADING_TO_CODE = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "PATH")
_FOR_INSTALLERS = re.compile(r"(?i)PATH|(?:npm_config|uv|pipx?)_\w+")
_MOVES_A_CACHE = ("NPM_CONFIG_CACHE", "UV_CACHE_DIR")  # Only what is installed in its home reaches the server.
_OFFLINE = (("npm_config_offline", "true"), ("UV_OFFLINE", "1"))  # Or they would ask the index at each start.


def homes_of(server: McpServer, main: Plan) -> tuple[str, str]:
    """The one in which it runs, and the one in which it is installed."""
    key = digest(os.fsencode(f"{server.source}/{server.name}"))[:12]
    return f"{main.fence.private_home}-mcp-{key}", f"{main.fence.private_home}-mcp-{key}0"


def server_jail(
    server: McpServer, settings: Settings, main: Plan, scratch: str, vault: Vault
) -> tuple[Plan, StartServer]:
    """`main` is the plan of the commands' jail."""
    home, installed = homes_of(server, main)
    if starts_online(server):
        plan = _plan(server, settings, main, home, scratch, vault)
        return plan, _request(server, plan)
    for_commands = Vault()  # git's credentials and the indexes' are not for a server that runs.
    plan = _plan(server, settings, main, home, scratch, for_commands)
    if os.path.isdir(installed):  # The copies name it, as in a script's first line.
        plan = replace(plan, readable=(*plan.readable, installed), system=(*plan.system, installed))
    vault.authorities += for_commands.authorities
    request = _request(server, plan)
    return plan, replace(request, env=(*_OFFLINE, *request.env))


def installing_jail(
    server: McpServer, settings: Settings, main: Plan, scratch: str, vault: Vault
) -> tuple[Plan, StartServer]:
    """The same command, so that its package runner downloads it."""
    plan = _plan(replace(server, read=(), write=()), settings, main, homes_of(server, main)[1], scratch, vault)
    request, project = _request(server, plan), settings.project
    named = {word: os.path.normpath(os.path.join(request.cwd, word)) for word in request.command}
    # A script may list the packages that it needs.
    files = {word: path for word, path in named.items() if within(path, project) and _is_script(path)}
    closed = (project, *plan.fence.git_dirs)
    readable = [path for path in plan.readable if not any(within(path, each) for each in closed)]
    code = map(os.path.realpath, own_code())  # moh may be installed in the project.
    plan = replace(
        plan,
        env=_without_project(plan.env, project),
        readable=(*readable, *files.values(), *(path for path in code if within(path, project))),
        hidden=(*plan.hidden, *(path for path in closed if any(within(path, root) for root in readable))),
    )
    return plan, replace(
        request,
        command=tuple(files.get(word, word) for word in request.command),
        cwd=plan.fence.private_home,
        env=tuple((name, value) for name, value in request.env if _FOR_INSTALLERS.fullmatch(name)),
    )


def _is_script(path: str) -> bool:
    is_code = path.endswith((".py", ".sh", ".js", ".mjs", ".cjs", ".ts")) or os.access(path, os.X_OK)
    return is_code and os.path.isfile(path) and os.path.realpath(path) == path


def _plan(server: McpServer, settings: Settings, main: Plan, home: str, scratch: str, vault: Vault) -> Plan:
    project = settings.project
    fence = replace(main.fence, private_home=home, private_tmp=scratch)
    read, write = ([_resolved(path, project) for path in paths] for paths in (server.read, server.write))
    commands = settings.sandbox
    sandbox = SandboxSettings(
        read=(*read, *write, *_code_of(server, project)),
        limits=commands.limits,
        waive=commands.waive,
        audit_programs=commands.audit_programs,
    )
    rules = tuple(rule for rule in settings.rules if not (reaches_past_fence(rule, fence) or _stops(rule, server)))
    plan = plans.fenced_plan(replace(settings, sandbox=sandbox, rules=rules), fence, vault, [])
    writes_project = any(within(path, project) or within(project, path) for path in write)
    for path in write:
        if within(path, project) and not os.path.lexists(path):
            raise Failure(f"{path}, which its sandbox.write names, is not there. Make it first")
    # Each new worker runs moh's own code before it is confined. In the project, the fence protects it.
    code = {os.path.realpath(path) for path in own_code()}
    kept = [path for path in code if not within(path, project) and any(within(path, each) for each in write)]
    own = [path for path in astuple(settings.folders) if any(within(path, root) for root in plan.readable)]
    if inside := next((path for path in write if any(within(path, each) for each in (*own, *kept))), None):
        raise Failure(f"its sandbox.write names {inside}, which is moh's own")
    return replace(
        plan,
        cwd="/",  # So that no file of the project is imported by accident.
        env=plan.env if _is_the_projects(server, project) else _without_project(plan.env, project),
        readable=(*plan.readable, *(path for path in plan.writable if path != home), *kept),
        writable=(home, *write),
        hidden=tuple(dict.fromkeys([*plan.hidden, *own])),
        undo_store=plan.undo_store if writes_project else None,
        secret_files=main.secret_files,
        masked=main.masked,
        tips=main.tips,
        # Nobody is asked for a server, so what would wait for an answer fails at once.
        rules=plan.rules + plan.asks,
        asks=(),
        refuses_overwrites=True,
    )


def _request(server: McpServer, plan: Plan) -> StartServer:
    """A server of the person's own starts in its home, where nothing that a command wrote can pass for its code."""
    project, home = plan.fence.project, plan.fence.private_home
    if server.url:
        return StartServer(version("moh"), url=server.url, headers=server.headers)
    program, *arguments = (os.path.expanduser(word) for word in server.command)
    if server.cwd or _is_the_projects(server, project):
        cwd = _resolved(server.cwd or ".", project)
        if os.path.basename(program) == "npx" and {"-y", "--yes"} & set(arguments):
            arguments = ["--prefix", home, *arguments]  # Or it would prefer the project's node_modules and .npmrc.
    else:
        cwd = home
        program, *arguments = (
            os.path.normpath(f"{project}/{word}") if word.partition("/")[0] == "." else word
            for word in (program, *arguments)
        )
    env = tuple((name, value) for name, value in server.env if name.upper() not in _MOVES_A_CACHE)
    return StartServer(version("moh"), command=(program, *arguments), cwd=cwd, env=env)


def _is_the_projects(server: McpServer, project: str) -> bool:
    return server.source in (f"{project}/moh.json", f"{project}/.mcp.json")


def _resolved(written: str, project: str) -> str:
    path = os.path.normpath(os.path.join(project, os.path.expanduser(written)))
    if any(within(link, project) for link in way_to(path).links):  # Commands could choose the target.
        raise Failure(f"{path} leads through a link in the project. Name its target in the server's settings")
    return os.path.realpath(path)


def _code_of(server: McpServer, project: str) -> Iterator[str]:
    """The files that its command names, each with the virtual environment or the node_modules that it lies in."""
    for path in map(os.path.expanduser, server.command):
        if os.path.isabs(path) and os.path.isfile(path) and not leads_into(path, project):
            yield path
            if os.path.isfile(f"{(above := os.path.dirname(os.path.dirname(path)))}/pyvenv.cfg"):
                yield above
            before, found, _ = os.path.realpath(path).partition("/node_modules/")
            if found:
                yield f"{before}/node_modules"


def _stops(rule: Rule, server: McpServer) -> bool:
    """A rule about all commands, or about the server's own program, is not meant for the start of a server."""
    if rule.tool != "bash" or not server.command or rule.is_administrators:
        return False
    return not isinstance(rule.pattern, Words) or rule.pattern.words == (os.path.basename(server.command[0]),)


def _without_project(env: dict[str, str], project: str) -> dict[str, str]:
    def outside(paths: str) -> str:
        entries = (entry for entry in paths.split(":") if os.path.isabs(entry))
        return ":".join(entry for entry in entries if not leads_into(entry, project))

    cleaned = env | {name: outside(env[name]) for name in _LEADING_TO_CODE if name in env}
    return {name: value for name, value in cleaned.items() if value or name not in _LEADING_TO_CODE}
