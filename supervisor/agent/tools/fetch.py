"""The fetch tool. The worker makes one request at a time, so each redirect passes the gate."""

from typing import Self

import trio
from msgspec.structs import replace

from moh.supervisor.agent.tools import web
from moh.supervisor.agent.tools.tool import Tool, ToolContext, ToolOutput
from moh.supervisor.gate.approval import Refused
from moh.supervisor.gate.clearance import Clearance
from moh.supervisor.gate.step import Step, StepFailed
from moh.worker.protocol.steps import FetchPage, Page, PageRedirect

SECONDS = 30  # For all the requests together, without the time that questions take.
MAX_REDIRECTS = 10
_KEPT = 16


class FetchTool(Tool, frozen=True):
    """Reads a web page: HTML as Markdown with its links, text and JSON as they are. It runs no scripts and sends no
    cookies; the browser does."""

    name = "fetch"
    only_reads = True

    url: web.Address
    offset: web.Offset = 0

    def summary(self) -> str:
        return self.url

    def edited(self, text: str) -> Self:
        return replace(self, url=text.strip(), offset=0)

    async def perform(self, context: ToolContext, step: Step) -> ToolOutput:
        url, seconds = self.url, float(SECONDS)
        if not (self.offset and url in context.fetched):
            await web.await_server(context.jobs, url)
        for hops in range(MAX_REDIRECTS + 1):
            clearance = await context.gate.clear_fetch(step, url, self.url if hops else None)
            if not (self.offset and (reply := context.fetched.get(url))):
                with trio.fail_after(seconds) as step.timer:
                    reply = await _request(context, clearance)
                    seconds = max(0, step.timer.deadline - trio.current_time())
            if isinstance(reply, Page):
                break
            url = reply.url
        else:
            raise StepFailed(
                f"it was redirected more than {MAX_REDIRECTS} times. The site may need cookies: use the browser"
            )
        if url != self.url:
            step.note(f"It was redirected to {url[:2000]}")
        if failed := reply.status >= 300:
            step.note(f"The server answered HTTP {reply.status}.")
        return ToolOutput(web.part(context.redactor, reply.text, self.offset), "error" if failed else "ok")


async def _request(context: ToolContext, clearance: Clearance[FetchPage]) -> Page | PageRedirect:
    url = clearance.request.url
    context.fetched.pop(url, None)
    try:
        reply: Page | PageRedirect = await context.sandbox.run(clearance, Page, PageRedirect)
    except StepFailed:
        if clearance.step.had_connection_refused:
            raise Refused("the connection was not allowed.") from None
        raise
    context.fetched[url] = reply
    if len(context.fetched) > _KEPT:
        del context.fetched[next(iter(context.fetched))]
    return reply
