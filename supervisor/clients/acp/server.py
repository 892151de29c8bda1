"""The methods that an editor can call. moh asks the editor only for permission, never for a file or a terminal."""

import os
from argparse import Namespace
from importlib.metadata import version

import trio

from moh.supervisor.clients.acp import messages
from moh.supervisor.clients.acp.editor_servers import with_servers
from moh.supervisor.clients.acp.rpc import Code, Method, RpcConnection, RpcError
from moh.supervisor.clients.acp.session import EditorSession
from moh.supervisor.conversations import store
from moh.supervisor.settings.folders import folders
from moh.supervisor.settings.load import load
from moh.supervisor.settings.project import find_project
from moh.supervisor.terminal import one_line

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"embeddedContext": True, "image": True, "audio": False},
    "mcpCapabilities": {"http": True, "sse": False},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
}


def _folder(cwd: str) -> str:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise RpcError(Code.BAD_PARAMS, f"cwd must be the absolute path of a folder, and {cwd!r} is not.")
    return os.path.realpath(cwd)


def _saved(cwd: str | None) -> list[store.Summary]:
    return store.conversations(folders().state, None if cwd is None else find_project(_folder(cwd)))


class Server:
    _nursery: trio.Nursery

    def __init__(self, args: Namespace, connection: RpcConnection) -> None:
        self._args, self._connection = args, connection
        self._sessions: dict[str, EditorSession] = {}

    async def run(self) -> int:
        methods = {
            "initialize": Method(messages.Initialize, self._initialize),
            "session/new": Method(messages.NewSession, self._new),
            "session/load": Method(messages.SavedSession, self._load),
            "session/resume": Method(messages.SavedSession, self._resume),
            "session/list": Method(messages.ListSessions, self._list),
            "session/close": Method(messages.InSession, self._close),
            "session/prompt": Method(messages.PromptRequest, self._prompt),
            "session/set_mode": Method(messages.SetMode, self._set_mode),
            "session/cancel": Method(messages.InSession, self._cancel, is_notification=True),
        }
        async with trio.open_nursery() as self._nursery:
            await self._connection.serve(methods)
            self._nursery.cancel_scope.cancel()
        return 0

    async def _initialize(self, params: messages.Initialize) -> object:
        return {
            "protocolVersion": messages.VERSION,  # An editor that needs another hangs up.
            "agentCapabilities": _CAPABILITIES,
            "agentInfo": {"name": "moh", "version": version("moh")},
            "authMethods": [],
        }

    async def _open(self, params: messages.NewSession, resume: str | None) -> EditorSession:
        settings = load(Namespace(**vars(self._args) | {"cwd": _folder(params.cwd)}))
        session = EditorSession(self._connection, with_servers(settings, params.mcp_servers))
        if resume and (earlier := self._sessions.pop(resume, None)):
            await earlier.close()
        await self._nursery.start(session.run, resume)
        self._sessions[session.id] = session
        session.announce()
        return session

    async def _reopen(self, params: messages.SavedSession) -> EditorSession:
        if all(saved.id != params.session_id for saved in _saved(params.cwd)):
            raise RpcError(Code.NOT_FOUND, f"this project has no saved conversation {params.session_id!r}.")
        return await self._open(params, params.session_id)

    def _session(self, params: messages.InSession) -> EditorSession:
        session = self._sessions.get(params.session_id)
        if session is None or not session.is_open:
            raise RpcError(Code.NOT_FOUND, f"the session {params.session_id!r} is not open. Load it, or start one.")
        return session

    async def _new(self, params: messages.NewSession) -> object:
        session = await self._open(params, None)
        return {"sessionId": session.id, "modes": session.modes}

    async def _load(self, params: messages.SavedSession) -> object:
        session = await self._reopen(params)
        session.replay()
        return {"modes": session.modes}

    async def _resume(self, params: messages.SavedSession) -> object:
        return {"modes": (await self._reopen(params)).modes}

    async def _list(self, params: messages.ListSessions) -> object:
        sessions = [
            messages.SessionInfo(each.id, params.cwd or each.project, one_line(each.title), each.updated.isoformat())
            for each in _saved(params.cwd)
            if each.project
        ]
        return {"sessions": sessions}

    async def _close(self, params: messages.InSession) -> object:
        session = self._session(params)
        del self._sessions[session.id]
        await session.close()
        return {}

    async def _prompt(self, params: messages.PromptRequest) -> object:
        return {"stopReason": await self._session(params).prompt(params.prompt)}

    async def _set_mode(self, params: messages.SetMode) -> object:
        await self._session(params).set_mode(params.mode_id)
        return {}

    async def _cancel(self, params: messages.InSession) -> object:
        self._session(params).cancel()
        return {}
