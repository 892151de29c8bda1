"""Which parts of a project's moh.json count, and whether its .mcp.json does.

Guarantees: from the moment moh first runs in a folder, what the files there and below it allow can only
shrink and what they deny can only grow, until the person consents with `moh trust`. What reaches past the
fence counts only while the text is the one consented to.

Does not guarantee: the denies of a moh.json that moh has never read; that a project keeps its record when
the person moves it; anything about the files of other projects after a command ran with no fence.
"""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

from msgspec import Struct
from msgspec.structs import replace

from moh.policy.fence import Fence, within
from moh.policy.rules import Effect, Origin, Rule, parse_rule, reaches_past_fence
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.anchors import as_seen_from
from moh.supervisor.settings.document import Document, parse_document
from moh.supervisor.settings.mcp import described, read_mcp_file, servers_in
from moh.supervisor.settings.project import is_marked, same_owner_upwards, upwards
from moh.supervisor.settings.records import TrustRecord, TrustStore, digest
from moh.supervisor.settings.source import Source, read_head, read_source
from moh.supervisor.settings.values import Endpoint, Extension, McpServer, SecretSetting

_MAX_NAMED = 20


class ProjectSettings(Struct, frozen=True):
    """What the project's moh.json, and those around it, contribute."""

    rules: tuple[Rule, ...]
    extensions: tuple[Extension, ...]
    trusted: Document | None  # The project's file, if its other settings count.
    earlier_roots: tuple[str, ...]  # Folders above the project in which commands have run, until it is trusted.
    notices: tuple[str, ...]
    mcp_servers: tuple[McpServer, ...]  # Those of its .mcp.json, if that is trusted.


class McpFile(Struct, frozen=True):
    """A project's .mcp.json. It can only add servers, so a faulty one is passed over with a notice."""

    digest: str | None = None  # None unless it names a server.
    servers: tuple[McpServer, ...] = ()
    notices: tuple[str, ...] = ()

    @classmethod
    def read(cls, project: str) -> "McpFile":
        try:
            source = read_mcp_file(project)
            servers = servers_in(source) if source and source.text.strip() else ()
        except UsageError as error:
            return cls(notices=(f"{error} Until then, its servers are left out.",))
        return cls(digest(source.text.encode()), servers) if source and servers else cls()


def read_project_file(folder: str, fence: Fence | None = None) -> Document:
    """A folder with no moh.json has an empty document."""
    path = os.path.join(folder, "moh.json")
    if not within(os.path.realpath(path), folder):
        raise UsageError(f"{path} is a link out of its folder, which moh does not follow. Put a copy in its place.")
    source = read_source(path)
    document = parse_document(source) if source else Document(Source(path, ""))
    document.rules(Origin.UNTRUSTED_PROJECT, fence)  # A bad rule stops moh before it can be remembered.
    return document


def consent(document: Document, before: TrustRecord, mcp_file: McpFile) -> TrustRecord:
    """The only way to loosen a record."""
    return TrustRecord(
        before.folder,
        root=is_marked(before.folder),
        ran=before.ran,
        denies=document.texts(Effect.DENY),
        asks=document.texts(Effect.ASK),
        allows=document.texts(Effect.ALLOW),
        consent=_digest(document),
        extensions=document.extensions,
        scripts=_scripts(document.extensions, before.folder),
        mcp_consent=mcp_file.digest,
    )


def _tighten(before: TrustRecord, document: Document) -> TrustRecord:
    offered = set(document.texts(Effect.ALLOW))
    return replace(
        before,
        root=before.root or is_marked(before.folder),
        denies=tuple(dict.fromkeys(before.denies + document.texts(Effect.DENY))),
        asks=tuple(dict.fromkeys(before.asks + document.texts(Effect.ASK))),
        # What the person took out of the file must not return when a command puts it back.
        allows=before.allows and tuple(text for text in before.allows if text in offered),
        consent=before.consent if before.consent == _digest(document) else None,
    )


def project_settings(fence: Fence, store: TrustStore, *, will_run: bool, denies_only: bool) -> ProjectSettings:
    """Only a start that will run something is recorded: trying rules with `moh check` commits to nothing."""
    project, *above = upwards(fence.project)
    readable = set(same_owner_upwards(project))
    mcp_file = McpFile.read(project)
    with store.locked() if will_run else nullcontext():
        stored = {folder: store.read(folder) for folder in (project, *above)}
        documents = {
            folder: read_project_file(folder, fence if folder == project else None)
            for folder in stored
            if folder in readable
        }
        records = stored | {
            folder: _tighten(stored[folder], document)
            for folder, document in documents.items()
            if folder == project or document.written_rules or stored[folder].root
        }
        earlier_roots = tuple(folder for folder in above if stored[folder].ran)
        first_sight = stored[project].allows is None and not earlier_roots
        allows = documents[project].texts(Effect.ALLOW) if first_sight else records[project].allows or ()
        records[project] = replace(records[project], ran=True, allows=allows)
        if records[project].mcp_consent != mcp_file.digest:
            records[project] = replace(records[project], mcp_consent=None)
        for folder, record in records.items():
            if will_run and record != stored[folder]:
                store.write(record)

    document = documents[project]
    trusted = records[project].consent is not None
    origin = Origin.PROJECT if trusted else Origin.UNTRUSTED_PROJECT
    rules = [rule for record in records.values() for rule in _restrictions(record, project, origin)]
    notices = [notice for folder, record in records.items() for notice in _kept(record, documents.get(folder), project)]
    if not denies_only:
        offered = {
            text: parse_rule(text, Effect.ALLOW, document.source.path, origin) for text in document.texts(Effect.ALLOW)
        }
        granted = [text for text in allows if trusted or not reaches_past_fence(offered[text], fence)]
        rules += [offered.pop(text) for text in granted]
        if first_sight and granted:
            notices.append(f"{document.source.path} allows {_some(granted)}.")
        if not trusted:
            notices += _waiting(document, records[project], offered, fence)
        notices += [*user_only(document), *mcp_file.notices]
        if mcp_file.servers and not records[project].mcp_consent:
            names = _some([server.name for server in mcp_file.servers])
            notices.append(f"{project}/.mcp.json names MCP servers. Ignored until `moh trust`: {names}.")
    elif first_sight and allows:
        notices.append(f"{document.source.path} has allows, which this run ignores: {_some(list(allows))}.")
    return ProjectSettings(
        tuple(rules),
        tuple(extension for record in records.values() for extension in record.extensions),
        document if trusted and not denies_only else None,
        () if trusted else earlier_roots,
        tuple(notices),
        mcp_file.servers if records[project].mcp_consent and not denies_only else (),
    )


def _restrictions(record: TrustRecord, project: str, origin: Origin) -> Iterator[Rule]:
    path = os.path.join(record.folder, "moh.json")
    for effect, texts in ((Effect.DENY, record.denies), (Effect.ASK, record.asks)):
        for text in texts:
            if record.folder == project:
                yield parse_rule(text, effect, path, origin)
            else:
                yield from as_seen_from(project, parse_rule(text, effect, path, Origin.PROJECT), record.folder)


def _kept(record: TrustRecord, document: Document | None, project: str) -> Iterator[str]:
    """Notices about what stands although the files no longer say it."""
    trust = "`moh trust`" if record.folder == project else f"`moh trust --cwd {record.folder}`"
    if document:
        gone = sorted(set(record.denies) - set(document.texts(Effect.DENY)))
        gone += sorted(set(record.asks) - set(document.texts(Effect.ASK)))
        gone += [f"extension {kept.name}" for kept in record.extensions if kept not in document.extensions]
        if gone:
            yield f"{document.source.path} no longer has these, but they stand until {trust}: {_some(gone)}."
    if record.folder == project and record.root and not is_marked(project):
        yield f"{project} has lost its moh.json or .git. It stays the project until {trust}."
    if changed := {path for path, _ in set(_scripts(record.extensions, record.folder)) ^ set(record.scripts)}:
        # The extension still runs: it can only refuse actions, so leaving it out would be less safe.
        yield (
            f"An extension's script has changed, and may no longer refuse what it did: {_some(sorted(changed))}. "
            f"Review it, then run {trust}."
        )


def _waiting(document: Document, record: TrustRecord, withheld: dict[str, Rule], fence: Fence) -> Iterator[str]:
    path = document.source.path
    past = [text for text, rule in withheld.items() if reaches_past_fence(rule, fence)]
    if new := [text for text, rule in withheld.items() if not reaches_past_fence(rule, fence)]:
        yield f"{path} has allows that a command could have written. They wait for `moh trust`: {_some(new)}."
    past += [name for name, _ in past_fence(document)]
    past += [f"extension {extension.name}" for extension in document.extensions if extension not in record.extensions]
    if past:
        yield f"{path} reaches past the fence. Ignored until `moh trust`: {_some(past)}."


def past_fence(document: Document) -> list[tuple[str, str]]:
    """The settings other than rules and extensions that need consent, each with what it would do."""
    sandbox = document.sandbox
    found = [(f"endpoint {endpoint.name}", _described(endpoint)) for endpoint in document.endpoints]
    found += [(f"secret {secret.env}", _described_secret(secret)) for secret in document.secrets]
    found += [(f"MCP server {server.name}", described(server)) for server in document.mcp_servers]
    found += [
        ("provider", document.provider or ""),
        ("fallbacks", ", ".join(document.fallbacks or ())),
        ("sandbox.read", ", ".join(sandbox.read)),
        ("sandbox.env", ", ".join(sandbox.env)),
        ("sandbox.sockets", ", ".join(sandbox.sockets)),
        ("sandbox.devices", ", ".join(sandbox.devices)),
        ("sandbox.limits", ", ".join(f"{name} {amount}" for name, amount in document.limits)),
        ("sandbox.auditPrograms", "on" if sandbox.audit_programs else ""),
        ("browser.chromium", document.chromium or ""),
    ]
    return [(name, detail) for name, detail in found if detail]


def _described(endpoint: Endpoint) -> str:
    """Without the values of its headers, which may be keys."""
    sent = [*(f"${name}" for name in endpoint.variables), *(f"the header {name}" for name, _ in endpoint.headers)]
    where = f"{endpoint.type} at {endpoint.base_url or 'its usual address'}"
    return f"{where}, which is sent {', '.join(sent)}" if sent else where


def _described_secret(secret: SecretSetting) -> str:
    value = (
        f"what `{shlex.join(secret.command)}` prints, run outside the sandbox," if secret.command else f"${secret.env}"
    )
    return f"{value} is sent to {', '.join(map(str, secret.audience.sites))}"


def user_only(document: Document) -> list[str]:
    return [
        f"{document.source.path} sets {name}, which is ignored: only your own config.json can set it."
        for name, value in (("level", document.level), ("sandbox.waive", document.sandbox.waive))
        if value
    ]


def _scripts(extensions: Iterable[Extension], folder: str) -> tuple[tuple[str, str], ...]:
    paths = {os.path.realpath(os.path.join(folder, word)) for extension in extensions for word in extension.command}
    return tuple(
        (path, digest(read_head(path))) for path in sorted(paths) if within(path, folder) and os.path.isfile(path)
    )


def _digest(document: Document) -> str:
    return digest(document.source.text.encode())


def _some(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
