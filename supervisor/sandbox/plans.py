"""Planning the jails of one conversation."""

import grp
import os
import pwd
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from moh import worker
from moh.policy.actions import FileAccess
from moh.policy.fence import Fence, within
from moh.policy.patterns import PRIVATE, Hosts
from moh.policy.rules import Effect, split_asks
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox.devices import devices
from moh.supervisor.sandbox.environment import environment, only_utf8, search_path
from moh.supervisor.sandbox.fence import own_code
from moh.supervisor.sandbox.git_settings import git_settings
from moh.supervisor.sandbox.home.furnish import furnish
from moh.supervisor.sandbox.home.sources import moving_variables
from moh.supervisor.sandbox.read_rules import Opened, opened_by_rules
from moh.supervisor.sandbox.textfile import read_text
from moh.supervisor.sandbox.toolchains import toolchains
from moh.supervisor.sandbox.undo import UndoStore
from moh.supervisor.sandbox.ways import leads_into
from moh.supervisor.secrets.vault import Vault
from moh.supervisor.settings.identity import identity
from moh.supervisor.settings.values import Folders, Settings
from moh.worker.protocol.plan import Plan

_BUNDLED = f"{worker.__path__[0]}/bundled"  # Where scripts/dist puts ripgrep.


def find_program(name: str, project: str) -> str | None:
    """Looks in moh and on PATH, but never in the project: a program from there would run with no question asked."""
    candidates = (f"{folder}/{name}" for folder in (_BUNDLED, *search_path(), "/usr/bin", "/bin"))
    return next((path for path in candidates if os.path.isfile(path) and not leads_into(path, project)), None)


def _stand_ins(fence: Fence, account_home: str | None = None) -> dict[str, bytes]:
    # ssh refuses a configuration whose owner it does not know, as root is not known in a user namespace.
    known_hosts = f'"{fence.private_home}/.known_hosts" "{fence.home}/.ssh/known_hosts"'
    files = {"/etc/ssh/ssh_config": f"UserKnownHostsFile {known_hosts}\n"}
    # Java and ssh take the home folder from the account. And the jail cannot ask a directory service for one.
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        fields = (user.pw_name, "x", *user[2:5], account_home or user.pw_dir, user.pw_shell)
        files |= _with_entry("/etc/passwd", ":".join(map(str, fields)), replacing=bool(account_home))
        group = grp.getgrgid(os.getgid())
        files |= _with_entry("/etc/group", f"{group.gr_name}:x:{group.gr_gid}:", replacing=False)
    return {os.path.realpath(path): text.encode() for path, text in files.items() if os.path.exists(path)}


def _with_entry(table: str, entry: str, *, replacing: bool) -> dict[str, str]:
    lines = read_text(table).splitlines()
    others = [line for line in lines if line.partition(":")[0] != entry.partition(":")[0]]
    return {table: "\n".join([entry, *others, ""])} if replacing or others == lines else {}


def _max_landlock_abi() -> int | None:
    if not (text := os.environ.get("MOH_LANDLOCK_ABI")):
        return None
    if not text.isdecimal():
        raise UsageError(f"MOH_LANDLOCK_ABI is {text!r}. Set it to a whole number, or unset it.")
    return int(text)


def fenced_plan(settings: Settings, fence: Fence, vault: Vault, notices: list[str]) -> Plan:
    """Adds to `notices` what the person must be told of their tools' settings."""
    project, sandbox = fence.project, settings.sandbox
    if (shell := find_program("bash", project)) is None:
        raise UsageError("bash is not on PATH, and every command runs in it. Install bash.")
    git = git_settings(fence, vault)
    reach = toolchains(project, fence.home)
    for path in own_code():
        reach.add_tool(path)
    for path in git.programs:
        reach.add_programs(os.path.dirname(path))
    opened = opened_by_rules(settings, fence, notices)
    in_home = (fence.home if within(fence.home, path) else path for path in opened.readable)
    home = furnish(settings, fence, vault, reach, git.seeds, (*git.readable, *sandbox.read, *in_home))
    notices += home.notices
    system = tuple(reach.readable)
    for path in (*git.readable, *sandbox.read):
        reach.add(path)
    by_rule = tuple(path for path in opened.readable if path not in reach.readable)
    for path in by_rule:
        reach.add(path)
    sockets = tuple(filter(None, map(reach.resolve, sandbox.sockets)))
    writable = (project, *(path for path in fence.git_dirs if not within(path, project)), fence.private_home)
    private = [fence.home, settings.folders.config, settings.folders.state, settings.folders.cache]
    hidden = [path for path in private if any(within(path, root) for root in (*reach.readable, project))]
    if any(within(fence.home, path) for path in by_rule):
        hidden.remove(fence.home)
    hidden = (
        [path for path in (*hidden, *opened.hidden) if path not in sandbox.read] + reach.hidden + list(home.stand_ins)
    )
    agent = ["SSH_AUTH_SOCK"] if os.environ.get("SSH_AUTH_SOCK") in sandbox.sockets else []
    hosts = [rule.pattern for rule in settings.rules if rule.effect is Effect.DENY and isinstance(rule.pattern, Hosts)]
    rules, asks = split_asks(rule for rule in settings.rules if rule.tool in ("bash", "read", "write", "edit"))
    # Without SHELL, each bash would look up the account as it starts.
    env = {"SHELL": shell} | git.env | environment([*sandbox.env, *agent], fence.private_home, home.env)
    if garbled := sorted(env.keys() - only_utf8(env).keys()):
        if "PATH" in garbled:
            raise UsageError("PATH has a folder whose name is not UTF-8, which moh cannot pass on. Take it off PATH.")
        notices.append(f"commands do not get {', '.join(garbled)}, as only UTF-8 is passed on. Set it in UTF-8.")
    return Plan(
        fence=fence,
        fenced=True,
        rules=rules,
        asks=asks,
        cwd=settings.cwd,
        shell=shell,
        ripgrep=find_program("rg", project),
        env=only_utf8(env),
        readable=tuple(reach.readable),
        writable=writable,
        hidden=tuple(dict.fromkeys(hidden)),
        system=system,
        by_rule=by_rule,
        undo_store=UndoStore(settings.folders.state, project).create(),
        project_identity=identity(project),
        devices=devices(sandbox.devices, reach, notices),
        links=reach.links,
        stand_ins=_stand_ins(fence, fence.private_home) | git.stand_ins | home.stand_ins,
        masked=git.masked,
        sockets=sockets + tuple(path for path in sandbox.sockets if within(path, project)),
        limits=sandbox.limits,
        waived=sandbox.waive,
        audit_programs=sandbox.audit_programs,
        denied_hosts=tuple(h.host for h in hosts if not h.is_range and h.host != PRIVATE and "*" not in h.host),
        max_landlock_abi=_max_landlock_abi(),
    )


def with_opened(plan: Plan, opened: Opened) -> Plan:
    """With what the `read` rules open that the person has added since the plan was made."""
    if not (paths := tuple(path for path in opened.readable if path not in plan.readable)):
        return plan
    hidden = tuple(path for path in opened.hidden if path not in plan.readable)
    return replace(plan, readable=plan.readable + paths, by_rule=plan.by_rule + paths, hidden=plan.hidden + hidden)


def unfenced(plan: Plan, settings: Settings) -> Plan:
    """For YOLO. What would let a command change the rules stays out of reach."""
    return replace(
        plan,
        fenced=False,
        asks=(),
        env=plan.env | only_utf8(moving_variables()) | {"HOME": os.path.expanduser("~")},
        readable=("/sys", "/etc/moh", settings.folders.config, settings.folders.state),
        writable=("/",),
        stand_ins=_stand_ins(plan.fence),
        hidden=(),
        system=("/usr", "/etc", "/sys"),
    )


def widened(plan: Plan, grants: Sequence[FileAccess], folders: Folders) -> Plan:
    """For the one step that the person let past the fence. A yes to `~/.config` is no yes to moh's own folder in it."""
    own = [path for path in (folders.config, folders.state) if any(within(path, grant.path) for grant in grants)]
    # An edit of a stand-in would put it in the place of the person's settings.
    replaced = [path for path in plan.hidden if path in plan.stand_ins and within(path, plan.fence.home)]
    granted, opened = tuple(grant.path for grant in grants if grant.tool != "read"), {grant.path for grant in grants}
    real = {path for path in replaced if path in opened or any(within(path, folder) for folder in granted)}
    return replace(
        plan,
        readable=(*plan.readable, *(grant.path for grant in grants if grant.tool == "read")),
        granted=granted,
        hidden=tuple(path for path in (*plan.hidden, *own) if path not in opened | real),
        stand_ins={path: text for path, text in plan.stand_ins.items() if path not in real},
    )


def _shows_unnamed(plan: Plan, path: str, named: Sequence[str]) -> bool:
    """Whether the path is visible only because a system folder holds it, as with a project under /opt."""
    return path not in named and any(within(path, root) for root in plan.readable)


def isolated(plan: Plan, scratch: str, readable: Sequence[str], *, online: bool) -> Plan:
    """For the browser or an extension. It gets the system, the given paths and scratch space of its own."""
    if plan.by_rule:
        plan = replace(plan, readable=tuple(path for path in plan.readable if path not in plan.by_rule), by_rule=())
        if _shows_unnamed(plan, plan.fence.home, plan.readable):
            plan = replace(plan, hidden=(*plan.hidden, plan.fence.home))
    outside = [entry for entry in plan.env["PATH"].split(":") if not leads_into(entry, plan.fence.project)]
    kept = {name: value for name, value in environment((), scratch, {}).items() if name not in ("HOME", "PYTHONPATH")}
    if "LD_LIBRARY_PATH" in kept:
        kept["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]  # moh's own, which leads into no project.
    return replace(
        plan,
        fence=replace(plan.fence, private_tmp=scratch),
        rules=tuple(rule for rule in plan.rules if rule.tool != "bash"),  # Denying `python3` must not stop it.
        asks=(),  # No command runs there.
        cwd="/",  # So that no file of the project is imported by accident.
        env=only_utf8(kept) | {"PATH": ":".join(outside)},
        readable=(*plan.readable, *readable),
        system=(*plan.system, *(path for path in readable if path != plan.fence.project)),
        hidden=(*plan.hidden, *(path for path in plan.writable if _shows_unnamed(plan, path, readable))),
        writable=(),
        undo_store=None,
        sockets=(),
        devices=(),
        edge_sites=(),
        online=online,
    )
