"""The server's side of the pipe: one call at a time, each answered once, also when it is cancelled."""

import fcntl
import logging
import re
import socket
import time
from contextlib import suppress

import trio
from mcp import Client, MCPError, types
from msgspec import json

from moh.policy.patterns import MCP_TOOL
from moh.worker.confine import seccomp
from moh.worker.protocol import frames
from moh.worker.protocol.steps import (
    MAX_TOOLS,
    Broken,
    CallProgress,
    CallTool,
    CancelCall,
    Failed,
    ServerTool,
    StartServer,
    StepReply,
    ToolList,
)
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.mcp import transports
from moh.worker.steps.mcp.content import called, tool_of
from moh.worker.steps.pagetext import sendable

_REQUESTS = json.Decoder[CallTool | CancelCall](CallTool | CancelCall)
_PROGRESS_SECONDS = 0.1  # Reports that come faster are dropped.


def serve(channel: socket.socket, start: StartServer) -> None:
    logging.disable()
    try:
        trio.run(_Session(channel).run, start)
    except Exception as error:  # The SDK's errors, and those of its libraries, share no narrower class.
        frames.send(channel, Broken(_explained(error)))


def _explained(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = next((each for each in error.exceptions if isinstance(each, StepFailure)), error.exceptions[0])
    return sendable(str(error) or type(error).__name__, 2000).rstrip(".")


class _Session:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._tools: dict[str, ServerTool] = {}
        self._is_stale = False
        self._reported_at = 0.0

    async def run(self, start: StartServer) -> None:
        transport = transports.http(start.url, dict(start.headers)) if start.url else transports.stdio(start)
        info = types.Implementation(name="moh", version=start.version)
        async with Client(transport, client_info=info, message_handler=self._hear, cache=None) as client:
            self._reply(await self._list(client))
            async with trio.open_nursery() as nursery:
                under_way = trio.CancelScope()
                while True:
                    await trio.lowlevel.wait_readable(self._channel)
                    request = frames.receive(self._channel, _REQUESTS)[0]
                    under_way.cancel()
                    if isinstance(request, CallTool):
                        under_way = trio.CancelScope()
                        nursery.start_soon(self._answer, client, request, under_way)

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._is_stale = True

    async def _list(self, client: Client) -> ToolList:
        self._is_stale = False
        found: list[types.Tool] = []
        cursor = None
        for _ in range(MAX_TOOLS):  # Or empty pages could go on for ever.
            page = await client.list_tools(cursor=cursor)
            found += page.tools
            if (cursor := page.next_cursor) is None or len(found) > MAX_TOOLS:
                break
        if cursor is not None or len(found) > MAX_TOOLS:
            raise StepFailure(f"it lists over {MAX_TOOLS:,} tools or pages")
        self._tools = {tool.name: tool_of(tool) for tool in found if re.fullmatch(MCP_TOOL, tool.name)}
        return ToolList(tuple(self._tools.values()))

    async def _answer(self, client: Client, call: CallTool, under_way: trio.CancelScope) -> None:
        reply: StepReply = Failed("it was cancelled")
        with under_way:
            try:
                reply = await self._call(client, call)
            except (MCPError, RuntimeError, ValueError) as error:  # The last two: a result that is not well formed.
                reply = Failed(f"the server answered with an error: {_explained(error)}")
        self._reply(reply)

    async def _call(self, client: Client, call: CallTool) -> StepReply:
        if self._is_stale:
            await self._list(client)
        if self._tools.get(call.tool.name) != call.tool:
            return ToolList(tuple(self._tools.values()))
        return called(await client.call_tool(call.tool.name, call.arguments, progress_callback=self._report))

    async def _report(self, progress: float, total: float | None, message: str | None) -> None:
        if time.monotonic() - self._reported_at >= _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            amount = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            frames.send(self._channel, CallProgress(sendable(f"{amount} {message or ''}".strip(), 500)))

    def _reply(self, reply: StepReply) -> None:
        with suppress(OSError):  # As a runner does after each step, so that what was changed is reported first.
            fcntl.ioctl(self._channel, seccomp.STEP_ENDED, True)
        frames.send(self._channel, reply)
