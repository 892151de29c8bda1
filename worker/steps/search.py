"""The glob and grep steps, on ripgrep. Both skip what git ignores, and say which files were kept from them."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice

from moh.policy.access import Access, Actor, Bounds, File, FilePolicy, Use
from moh.policy.fence import Zone, within
from moh.worker.process.finder import Finder
from moh.worker.protocol.plan import Plan
from moh.worker.protocol.steps import Search, Text
from moh.worker.steps import ripgrep
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.replacing import require_file

MAX_LINES = 500
_MAX_NAMED = 5

# An absolute path; and for grep, a line's number, `:` for a match or `-` for context, and its text.
Hit = tuple[str, int, str, str]
Selector = Callable[[str], object]

_MATCHED = re.compile(rb"([^\0]+?)(?:\0(\d+)([:-])|\0?: (?=binary file matches|WARNING: stopped))([^\n]*?)\r?\n")
_UNREADABLE = re.compile(r"^(?:rg: )?(.*): Permission denied \(os error 13\)$", re.MULTILINE)
_GLOB_PIECE = re.compile(r"(?<![^/{,])\*\*(?:/|\Z)|\*+|\[[^\]/]+\]|\\?.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "?": "[^/]", "{": "(?:", "}": ")"}


def search(request: Search, plan: Plan, finder: Finder | None) -> Text:
    if plan.ripgrep is None:
        raise StepFailure("ripgrep is not installed (apt-get install ripgrep). Use grep or find through bash")
    if not os.path.isdir(request.path):
        require_file(os.stat(request.path))
    wanted = _without_mounts(_selector(request), request.path, plan)
    policy = FilePolicy(plan.rules + plan.asks, plan.fence, Bounds(plan.fenced))
    folder, skipped = ripgrep.starting_folder(request, plan), 0
    # One that the request names has been asked about.
    secret = [path for path in map(os.fsdecode, plan.secret_files) if path != request.path and wanted(path)]
    secret = [path for path in secret if within(path, request.path) and os.path.lexists(path)]

    def permitted(hits: Iterator[Hit]) -> Iterator[Hit]:
        nonlocal skipped
        for hit in (hit for hit in hits if hit[0] not in secret):
            if not policy.denial(Use.READ, File(hit[0], access=Access.READ), Actor.TOOL):
                yield hit
            elif request.pattern is None:  # For grep, a count of matches would tell what the file holds.
                skipped += 1

    reader, writer = os.pipe()
    with open(reader, "rb") as output, open(os.memfd_create("errors"), "w+", errors="replace") as errors:
        with open(writer, "wb"):
            streams = writer, errors.fileno()
            running = (finder and finder.start(request, *streams)) or ripgrep.start(request, plan, *streams)
        hits = (_listed if request.pattern is None else _matched)(iter(output.read1, b""), folder, wanted)
        found = list(islice(permitted(hits), MAX_LINES + 1))
        if more := len(found) > MAX_LINES:
            running.kill()
        code = running.wait()
        errors.seek(0)
        complaints = errors.read()
    # It also ends with 2 for a file that it could not open.
    if not more and code not in (0, 1) and not (code == 2 and "(os error " in complaints):
        raise StepFailure(_explained(complaints))
    unreadable = {_joined(folder, path) for path in _UNREADABLE.findall(complaints)}
    skipped += sum(1 for path in unreadable.difference(secret) if wanted(path))
    lines = list(_lines(sorted(found[:MAX_LINES]), plan.cwd, grouped=request.context > 0)) or ["[No match.]"]
    if more:
        lines.append(f"[There are more than {MAX_LINES}. Narrow the search.]")
    if skipped:
        why = "denied, or asks: try the read tool" if any(rule.tool == "read" for rule in plan.asks) else "denied"
        lines.append(f"[{skipped} file{'s were' if skipped > 1 else ' was'} skipped: reading is {why}.]")
    if secret:
        names = ", ".join(_shown(path, plan.cwd) for path in secret[:_MAX_NAMED])
        others = f" and {len(secret) - _MAX_NAMED} more" if len(secret) > _MAX_NAMED else ""
        lines.append(f"[Skipped, as they may hold secrets: {names}{others}. Reading one asks the person.]")
    return Text("\n".join(lines))


def _explained(complaints: str) -> str:
    text = complaints[:1000].strip().rstrip(".") or "ripgrep was ended before it was done"
    return f"{text}. This tool takes no flags: for that, run rg with bash" if "Consider enabling" in text else text


def _listed(blocks: Iterator[bytes], folder: str, wanted: Selector) -> Iterator[Hit]:
    rest = b""
    for block in blocks:
        whole, _, rest = (rest + block).rpartition(b"\0")
        # A block at a time, since most of a large project's paths may be unwanted.
        paths = f"\0{os.fsdecode(whole)}".replace("\0./", f"\0{_joined(folder, '')}").split("\0")
        yield from ((path, 0, "", "") for path in filter(wanted, paths) if path)


def _matched(blocks: Iterator[bytes], folder: str, wanted: Selector) -> Iterator[Hit]:
    rest = b""
    for block in blocks:
        rest, at = rest + block, 0
        while found := _MATCHED.match(rest, at):
            at = found.end()
            if wanted(path := _joined(folder, os.fsdecode(found[1]))):
                yield path, int(found[2] or 0), (found[3] or b"").decode(), found[4].decode(errors="replace")
        rest = rest[at:]


def _joined(folder: str, path: str) -> str:
    return f"{folder.rstrip('/')}/{path.removeprefix('./')}"


def _shown(path: str, cwd: str) -> str:
    return os.fsencode(path.removeprefix(f"{cwd}/")).decode(errors="replace").replace("\n", "\\n")


def _lines(hits: list[Hit], cwd: str, *, grouped: bool) -> Iterator[str]:
    for at, hit in enumerate(hits):
        if grouped and at and hits[at - 1][:2] != (hit[0], hit[1] - 1):
            yield "--"
        yield _line(hit, cwd)


def _line(hit: Hit, cwd: str) -> str:
    path, number, sign, text = hit
    name = _shown(path, cwd)
    return f"{name}{sign}{number}{sign}{text}" if number else ": ".join(filter(None, (name, text)))


def _selector(request: Search) -> Selector:
    """ripgrep's own --glob would bring back what git ignores, so paths are matched here."""
    glob = request.glob or "**"
    if os.path.isdir(request.path):
        glob = "**" if glob.startswith("!") else glob  # ripgrep leaves those out.
        return _matcher(request.path, glob.removeprefix("./").lstrip("/") if "/" in glob else f"**/{glob}")
    matches = _matcher("/", "**/" + glob.removeprefix("!").removeprefix("./").lstrip("/"))(request.path)
    if bool(matches) == glob.startswith("!"):
        raise StepFailure("path names one file, and glob leaves it out. Drop glob, or name a folder")
    return lambda _: True


def _without_mounts(wanted: Selector, folder: str, plan: Plan) -> Selector:
    """With namespaces, a project or a toolchain that lies in the host's /tmp shows inside the scratch space."""
    if not (plan.fenced and within(folder, "/tmp") and plan.fence.zone(folder) is Zone.SCRATCH):
        return wanted
    below = f"{folder.rstrip('/')}/"
    mounts = tuple(f"{root}/" for root in (*plan.readable, *plan.writable) if root.startswith(below))
    return lambda path: not f"{path}/".startswith(mounts) and wanted(path)


def _matcher(folder: str, glob: str) -> Selector:
    try:
        return re.compile(re.escape(_joined(folder, "")) + _translated(glob), re.DOTALL).fullmatch
    except (re.error, RecursionError):
        raise StepFailure("the glob has a `{`, `}` or range that is not closed or not in order") from None


def _translated(glob: str) -> str:
    regex, depth = "", 0
    for piece in _GLOB_PIECE.findall(glob):
        depth += (piece == "{") - (piece == "}")
        if piece in _WILDCARDS:
            regex += _WILDCARDS[piece]
        elif piece[0] == "*":
            regex += "[^/]*"
        elif piece[0] == "[" and len(piece) > 1:  # Whoever writes `app/[id]` may mean the folder of that name.
            negated = piece[1] in "!^"
            members = re.escape(piece[2:-1] if negated else piece[1:-1]).replace("\\-", "-")
            regex += f"(?:[{'^/' if negated else ''}{members}]|{re.escape(piece)})"
        else:
            regex += "|" if piece == "," and depth else re.escape(piece[-1])
    return regex
