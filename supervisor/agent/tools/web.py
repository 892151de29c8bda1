"""What fetch and the browser share: their arguments' types, waiting for a server, and giving a long text in parts."""

from typing import Annotated

import trio
from msgspec import Meta

from moh.policy.addresses import Scope, parse_host, scope_of
from moh.policy.urls import MAX_URL, parse_url
from moh.supervisor.agent.tools.jobs import LOOK_SECONDS, Jobs
from moh.supervisor.agent.tools.ports import listens_in_sandbox, listens_on_host
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.gate.step import StepFailed

PART = 40_000  # Characters.
STARTING_SECONDS = 5

Address = Annotated[str, Meta(min_length=1, max_length=MAX_URL)]
Offset = Annotated[int, Meta(ge=0, description="Where to read on in a long text, as its last part said.")]


async def await_server(jobs: Jobs, address: str) -> None:
    """Gives a job a moment to open the address's port. Until it has, the gate would take that for the host's."""
    if not jobs.all or not (port := _loopback_port(address)):
        return
    deadline, has_waited = trio.current_time() + STARTING_SECONDS, False
    while not (listens_on_host(port) or listens_in_sandbox(port)):
        if not jobs.running or trio.current_time() > deadline:
            states = "; ".join(f"job {job.number}: {job.state}" for job in jobs.all[-5:])
            advice = "The job tool shows a server's output, and can wait for its port"
            raise StepFailed(f"nothing is listening on port {port} ({states}). {advice}")
        has_waited = True
        await trio.sleep(LOOK_SECONDS)
    if has_waited:  # The jail's report of the new server may still be on its way to the gate.
        await trio.sleep(LOOK_SECONDS)


def _loopback_port(address: str) -> int | None:
    try:
        url = parse_url(address)
        host = parse_host(url.host)[1]
    except ValueError:  # The gate says what is wrong with it.
        return None
    return url.port if host and scope_of(host) is Scope.LOOPBACK else None


def part(redactor: Redactor, text: str, offset: int) -> str:
    text = redactor.hide(text)  # First, as a part could end within a key.
    if offset and offset >= len(text):
        raise StepFailed(f"the text ends before that offset: it has {len(text)} characters")
    end = offset + PART
    if end >= len(text):
        return text[offset:]
    end = text.rfind("\n", end - PART // 10, end) + 1 or end
    return f"{text[offset:end]}\n[There is more, {len(text)} characters in all: read on with offset={end}.]"
