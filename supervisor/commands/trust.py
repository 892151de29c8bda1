"""`moh trust`: show what the project's moh.json and .mcp.json ask for, and record consent to exactly that text."""

import shlex
import sys
import termios
from argparse import Namespace
from collections.abc import Iterator

from msgspec.structs import replace

from moh.policy.fence import Fence
from moh.policy.rules import Effect, Origin, reaches_past_fence
from moh.supervisor.errors import Failure, UsageError
from moh.supervisor.settings.document import Document
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.mcp import described
from moh.supervisor.settings.project import bare_fence, find_project, upwards, working_folder
from moh.supervisor.settings.records import TrustRecord, TrustStore
from moh.supervisor.settings.trust import McpFile, consent, past_fence, read_project_file, user_only
from moh.supervisor.terminal import one_line


def main(args: Namespace) -> int:
    fence = bare_fence(find_project(working_folder(args.cwd)))
    store = TrustStore(folders().state)
    document = read_project_file(fence.project, fence)
    before = store.read(fence.project)
    mcp_file = McpFile.read(fence.project)
    after = consent(document, before, mcp_file)
    sections = {title: lines for title, lines in _sections(document, fence, before, after, store) if lines}
    if mcp_file.servers or mcp_file.notices:
        servers = [f"{server.name}: {described(server)}" for server in mcp_file.servers]
        sections["MCP servers in .mcp.json:"] = [*servers, *mcp_file.notices]
    if not sections and not document.source.text:
        print(f"There is nothing to trust: {one_line(fence.project)} has no moh.json, or an empty one.")
        return 0

    print(one_line(document.source.path if document.source.text or not mcp_file.servers else fence.project))
    for title, lines in sections.items():
        print(f"\n{title}", *(f"  {one_line(line)}" for line in lines), sep="\n")
    print()
    if after == before:
        print("Already trusted.")
        return 0
    if not args.yes:
        _ask()
    with store.locked():
        # Another moh may have started here while the question was open.
        ran = store.read(fence.project).ran
        store.write(replace(after, ran=ran))
    print("Trusted, until the file changes.")
    return 0


def _sections(
    document: Document, fence: Fence, before: TrustRecord, after: TrustRecord, store: TrustStore
) -> Iterator[tuple[str, list[str]]]:
    inside: list[str] = []
    outside: list[str] = []
    known = None if before.allows is None else set(before.allows)
    for rule in document.rules(Origin.PROJECT):
        new = rule.effect is Effect.ALLOW and known is not None and rule.text not in known
        past = reaches_past_fence(rule, fence)
        (outside if past else inside).append(f"{rule.effect:<5}  {rule.text}" + ("  (new)" if new else ""))
    outside += [f"{name}: {detail}" for name, detail in past_fence(document)]
    outside += [f"extension {each.name}: runs {shlex.join(each.command)}" for each in document.extensions]
    yield "Rules inside the fence:", inside
    yield "Past the fence:", outside
    yield (
        "Extension scripts that are new or changed:",
        [each[0] for each in after.scripts if each not in before.scripts],
    )
    dropped = [f"deny   {text}" for text in sorted(set(before.denies) - set(after.denies))]
    dropped += [f"ask    {text}" for text in sorted(set(before.asks) - set(after.asks))]
    dropped += [f"extension {each.name}" for each in before.extensions if each not in after.extensions]
    if before.root and not after.root:
        dropped.append("this folder as a project's root")
    if before.consent is None:
        ran_in = [root for root in upwards(fence.project) if root != fence.project and store.read(root).ran]
        dropped += [f"the anchoring of your own path denies at {root}, where moh has run" for root in ran_in]
    yield "Remembered from before, and dropped if you consent:", dropped
    yield "Notes:", [*_gains(document), *user_only(document), *document.notices]


def _gains(document: Document) -> Iterator[str]:
    """What consent adds to the allows that already apply without it."""
    narrow = [rule for rule in document.rules(Origin.PROJECT) if rule.effect is Effect.ALLOW and rule.pattern]
    if narrow:
        yield "Once trusted, an allow here beats a wider deny or ask of your own."
    if any(rule.tool == "net" for rule in narrow):
        yield "Once trusted, a host that a `net` allow names is open even if its address is private."


def _ask() -> None:
    if not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask on. To consent to the above, run: moh trust --yes")
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question does not answer it.
    print("Trust this? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("not trusted. Nothing was changed.")
