"""JSON-RPC 2.0, one message a line, in both directions."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from enum import IntEnum
from itertools import count
from typing import Any, BinaryIO, Literal

import msgspec
import trio
from msgspec import UNSET, Raw, Struct, UnsetType

from moh.supervisor.clients.passthrough import write_all
from moh.supervisor.conversations.redaction import map_texts
from moh.supervisor.errors import Failure

MAX_LINE = 16 << 20
_LEADING_ID = re.compile(rb'\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(?:-?\d+|"[^"]*")')

Id = int | str | None


class Code(IntEnum):
    NOT_JSON = -32700
    BAD_REQUEST = -32600
    NO_METHOD = -32601
    BAD_PARAMS = -32602
    FAILED = -32603
    NOT_FOUND = -32002


class RpcError(Failure):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class Method(Struct, frozen=True):
    params: type
    handle: Callable[[Any], Awaitable[object]]  # Its result is sent before any other task runs.
    is_notification: bool = False


class _Incoming(Struct, frozen=True):
    jsonrpc: Literal["2.0"]
    id: Id | UnsetType = UNSET
    method: str | None = None
    params: Raw = Raw(b"{}")
    result: Raw = Raw()
    error: Raw = Raw()


class _Identified(Struct, frozen=True):
    id: Id = None


def take_stdio() -> tuple[BinaryIO, int]:
    """Moves the editor's pipes off 0 and 1, so that no stray print or child process can touch the protocol."""
    source, sink = os.dup(0), os.dup(1)
    os.set_blocking(source, True)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return open(source, "rb"), sink


def _encoded(message: object) -> bytes:
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError:  # A file's name need not be UTF-8.
        return msgspec.json.encode(map_texts(message, lambda text: text.encode(errors="replace").decode()))


class RpcConnection:
    def __init__(self, source: BinaryIO, sink: int) -> None:
        self._source, self._sink = source, sink
        self._ids = count(1)
        self._waiting: dict[Id, trio.MemorySendChannel[Raw]] = {}
        self._open = trio.CancelScope()

    def notify(self, method: str, params: object) -> None:
        self._send(method=method, params=params)

    async def request(self, method: str, params: object) -> Raw:
        """The editor's result, which is empty if it gave an error. Cancelling this withdraws the request."""
        number = next(self._ids)
        self._waiting[number], results = trio.open_memory_channel[Raw](1)
        self._send(id=number, method=method, params=params)
        try:
            return await results.receive()
        finally:
            if self._waiting.pop(number, None):
                self.notify("$/cancel_request", {"requestId": number})

    async def serve(self, methods: Mapping[str, Method]) -> None:
        """Until the editor closes either pipe. Handlers start in the order of their messages, and run side by side."""
        with self._open:
            async with trio.open_nursery() as nursery:
                while line := await trio.to_thread.run_sync(self._read_line, abandon_on_cancel=True):
                    if line.strip() or len(line) > MAX_LINE:
                        await nursery.start(self._receive, line, methods)
                self._open.cancel()

    def _read_line(self) -> bytes:
        """Empty at the end. Of a line that is too long, only the start is kept."""
        try:
            line = rest = self._source.readline(MAX_LINE + 1)
            while rest and not rest.endswith(b"\n"):
                rest = self._source.readline(MAX_LINE)
        except OSError:
            return b""
        return line

    async def _receive(self, line: bytes, methods: Mapping[str, Method], task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        try:
            message = _parse(line)
        except RpcError as error:
            self._send_error(_id_in(line), error)
            return
        if message.method is None:
            if message.id is not UNSET and (waiting := self._waiting.pop(message.id, None)):
                waiting.send_nowait(message.result)
            return
        try:
            result = await _call(methods.get(message.method), message)
        except (Failure, OSError) as failure:
            if message.id is not UNSET:
                self._send_error(message.id, failure)
        else:
            if message.id is not UNSET:
                self._send(id=message.id, result=result)

    def _send_error(self, request: Id, failure: Exception) -> None:
        code = failure.code if isinstance(failure, RpcError) else Code.FAILED
        self._send(id=request, error={"code": code, "message": f"moh: {failure}"})

    def _send(self, **fields: object) -> None:
        try:
            write_all(self._sink, _encoded({"jsonrpc": "2.0", **fields}) + b"\n")
        except OSError:
            self._open.cancel()


def _parse(line: bytes) -> _Incoming:
    if len(line) > MAX_LINE:
        raise RpcError(Code.BAD_REQUEST, f"the message is over {MAX_LINE >> 20} MB. Link to a large file instead.")
    try:
        message = msgspec.json.decode(line, type=_Incoming)
    except msgspec.ValidationError as error:
        raise RpcError(Code.BAD_REQUEST, f"this is no JSON-RPC 2.0 message: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise RpcError(Code.NOT_JSON, f"the line cannot be read as JSON: {error}.") from None
    if message.method is None and not (message.result or message.error):
        raise RpcError(Code.BAD_REQUEST, "the message has no method, result or error.")
    return message


def _id_in(line: bytes) -> Id:
    """Of a message that was not understood, so that its sender need not wait for ever."""
    if start := _LEADING_ID.match(line):  # The rest may be cut off, or no JSON.
        line = start[0] + b"}"
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(line, type=_Identified).id
    return None


async def _call(method: Method | None, message: _Incoming) -> object:
    if method is None or (message.id is UNSET and not method.is_notification):
        raise RpcError(Code.NO_METHOD, f"there is no method {message.method!r:.200}.")
    try:
        params: object = msgspec.json.decode(message.params, type=method.params)
    except (ValueError, RecursionError) as error:
        raise RpcError(Code.BAD_PARAMS, f"the parameters of {message.method} are wrong: {error}.") from None
    return await method.handle(params)
