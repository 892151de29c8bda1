"""Reaching a server, by its streams or by HTTP, with a limit on the size of one message."""

import json
import os
import signal
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE
from typing import Any, cast

import anyio
import httpx2
import trio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from moh.worker.protocol.steps import StartServer
from moh.worker.steps.failure import StepFailure

MAX_MESSAGE = 16 << 20
_TOO_LARGE = f"it sent a message of over {MAX_MESSAGE >> 20} MB"
_LAST_WORDS = 1500  # Bytes of its stderr.
_NEEDS_LOGIN = (
    "it wants a login (HTTP 401), and moh does not do OAuth. If it takes a token, give it one: "
    '"headers": {"Authorization": "Bearer ${TOKEN}"}'
)


@asynccontextmanager
async def stdio(start: StartServer) -> AsyncIterator[Any]:
    """In place of the SDK's own, which has no limit and does not tell why a server ended. The jail ends the process."""
    try:
        process = await trio.lowlevel.open_process(
            start.command, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=start.cwd, env=os.environ | dict(start.env)
        )
    except OSError as error:
        raise StepFailure(f"{error.filename or start.command[0]}: {error.strerror}") from None
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_read, cast(trio.abc.ReceiveStream, process.stdout), to_client)
        nursery.start_soon(_write, cast(trio.abc.SendStream, process.stdin), from_client)
        nursery.start_soon(_fail_when_ended, process)
        yield incoming, outgoing
        nursery.cancel_scope.cancel()


async def _read(stdout: trio.abc.ReceiveStream, to_client: ObjectSendStream[SessionMessage]) -> None:
    line = bytearray()
    async for data in stdout:
        for part in data.splitlines(keepends=True):
            line += part
            if len(line) > MAX_MESSAGE:
                raise StepFailure(_TOO_LARGE)
            if part.endswith(b"\n"):
                with suppress(ValueError, RecursionError):  # Many servers print a greeting or a log there.
                    await to_client.send(_message(line))
                line = bytearray()


def _message(line: bytearray) -> SessionMessage:
    with suppress(ValueError):
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    # The SDK refuses bytes that are not UTF-8, and the half of an emoji that JavaScript leaves when it cuts a text.
    mended = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False).encode(errors="replace")
    return SessionMessage(jsonrpc_message_adapter.validate_json(mended, by_name=False))


async def _write(stdin: trio.abc.SendStream, from_client: ObjectReceiveStream[SessionMessage]) -> None:
    async for sent in from_client:
        with suppress(trio.BrokenResourceError):  # Its end is reported with its exit code.
            await stdin.send_all(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _fail_when_ended(process: trio.Process) -> None:
    said = bytearray()

    async def listen() -> None:
        async for data in cast(trio.abc.ReceiveStream, process.stderr):
            said[:] = (said + data)[-_LAST_WORDS:]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        code = await process.wait()
        nursery.cancel_scope.relative_deadline = 0.2  # A child of its own may hold the pipe open.
    how = f"with code {code}" if code >= 0 else f"by a signal ({signal.strsignal(-code)})"
    raise StepFailure(f"it ended {how}. {said.decode(errors='replace').strip()}".rstrip(". "))


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._body:
            if (size := size + len(data)) > MAX_MESSAGE:
                raise StepFailure(_TOO_LARGE)
            yield data

    async def aclose(self) -> None:
        await self._body.aclose()


async def _check(response: httpx2.Response) -> None:
    if response.status_code == 401 and response.request.method == "POST":
        raise StepFailure(_NEEDS_LOGIN)
    if not response.headers.get("content-type", "").startswith("text/event-stream"):  # The SDK limits each event.
        response.stream = _Limited(cast(httpx2.AsyncByteStream, response.stream))


@asynccontextmanager
async def http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    """The supervisor keeps the time."""
    client = httpx2.AsyncClient(
        headers={"accept-encoding": "identity"} | headers,
        verify=ssl.create_default_context(),
        timeout=None,
        event_hooks={"response": [_check]},
    )
    async with client, streamable_http_client(url, http_client=client, max_sse_event_size=MAX_MESSAGE) as streams:
        yield streams
