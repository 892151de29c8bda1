"""Nothing reaches a worker without the gate's clearance for that very request."""

import copy
import os
import socket
from typing import Any

import pytest
from msgspec.structs import replace

from moh.policy.actions import FileAccess
from moh.supervisor.agent.tools.tool import Tool, ToolOutput
from moh.supervisor.gate.clearance import Clearance, Isolation, Issuer, NotCleared
from moh.supervisor.gate.client import Once
from moh.worker.protocol.steps import (
    Changed,
    ChangeFile,
    Excerpt,
    Operate,
    Operated,
    Page,
    ReadBytes,
    ReadFile,
    RunShell,
    WriteBytes,
)
from tests.supervisor.driving import conversation


class Lend(Tool, frozen=True):
    """Hands the test what a tool has."""

    name = "lend"
    to: Any

    def summary(self):
        return ""

    async def perform(self, context, step):
        self.to.extend((context, step))
        return ToolOutput("")


async def as_a_tool(talk):
    await talk.engine.perform(Lend(lent := []))
    return lent


async def run(context, clearance):
    command = await context.sandbox.command(clearance, 10)
    exited = await command.run()
    await command.finish()
    return exited.code


def names(folder):
    return sorted(path.name for path in folder.glob("?"))


async def test_a_tool_that_forgets_the_gate_cannot_run(here):
    class Forgetful(Tool, frozen=True):
        """Runs a command."""

        name = "forgetful"

        def summary(self):
            return ""

        async def perform(self, context, step):
            return ToolOutput(str(await run(context, Clearance(step, RunShell("touch a")))))

    async with conversation(here, "--allow", "bash") as talk:
        talk.engine.tools.add(Forgetful)
        result = await talk.do(("forgetful", {}))
    assert result.status == "error"
    assert "the gate has not cleared" in result.output
    assert names(here.project) == []


async def test_a_tool_can_only_ask_the_gate_for_clearances(here):
    async with conversation(here) as talk:
        context, _ = await as_a_tool(talk)
        offered = {name for name in dir(context.gate) if not name.startswith(("_", "clear_"))}
    assert offered == {"browse"}


async def test_a_clearance_is_for_one_command_with_its_own_grants_once(here):
    async with conversation(here, "--allow", "bash") as talk:
        context, step = await as_a_tool(talk)
        cleared = await context.gate.clear_command(step, f"echo ran >>a; touch {here.outside}/b")
        for other in (
            replace(cleared, request=RunShell("touch c")),
            replace(cleared, grants=(FileAccess("write", str(here.outside)),)),
            replace(cleared, isolation=Isolation((str(here.outside),), online=True)),
            copy.copy(cleared),
            Issuer().issue(replace(cleared)),
        ):
            with pytest.raises(NotCleared):
                await run(context, other)
            with pytest.raises(NotCleared):
                await context.sandbox.start_daemon(other, ())
        assert names(here.project) == []
        spare = await context.sandbox.command(cleared, 10)
        assert await run(context, cleared) == 1
        for again in (spare.run, lambda: run(context, cleared)):
            with pytest.raises(NotCleared):
                await again()
    assert (names(here.project), names(here.outside)) == (["a"], [])
    assert (here.project / "a").read_text() == "ran\n"


async def test_a_clearance_is_for_one_path_one_content_and_one_address(here, request):
    server = socket.create_server(("127.0.0.1", 0))
    request.addfinalizer(server.close)
    host = f"127.0.0.1:{server.getsockname()[1]}"
    here.write("a", "open")
    secret = str(here.write("b", "secret"))
    async with conversation(here, "--auto-accept", "--deny", "read:b", "--allow", f"net:{host}") as talk:
        context, step = await as_a_tool(talk)
        gate = context.gate
        reading = await gate.clear_read(step, ReadFile("a", 1, 1))
        writing = await gate.clear_change(step, "c", "cleared", context.seen.version)
        fetching = await gate.clear_fetch(step, f"http://{host}/a")
        for cleared, other in (
            (reading, replace(reading.request, path=secret)),
            (reading, ChangeFile(reading.request.path, "changed")),
            (reading, ChangeFile(secret, "", preview=True)),
            (writing, replace(writing.request, path=str(here.project / "d"))),
            (reading, ReadBytes(secret)),
            (writing, WriteBytes(secret, b"", None)),
            (writing, replace(writing.request, change="other")),
            (fetching, replace(fetching.request, url=f"http://{host}/b")),
        ):
            with pytest.raises(NotCleared):
                await context.sandbox.run(replace(cleared, request=other), Excerpt, Changed, Page)
        with pytest.raises(NotCleared):
            await context.sandbox.browser.ask(replace(fetching, request=Operate("click")), None, Operated)
        assert not context.sandbox.browser.is_running
        assert "open" in (await context.sandbox.run(reading, Excerpt)).text
        await context.sandbox.run(writing, Changed)
        with pytest.raises(NotCleared):
            await context.sandbox.run(writing, Changed)
    assert [(here.project / name).read_text() for name in names(here.project)] == ["open", "secret", "cleared"]


async def test_a_runner_with_grants_refuses_a_clearance_without_them(here):
    async with conversation(here, "--allow", "bash") as talk:
        context, step = await as_a_tool(talk)
        talk.answers = [Once()]
        granted = await context.gate.clear_command(step, "true", [str(here.outside)])
        plain = await context.gate.clear_command(step, f"touch {here.outside}/a")
        runner = await talk.engine._jails.take_runner(granted)
        with pytest.raises(NotCleared):
            await runner.send(plain)
        await runner.close()
        assert await run(context, plain) == 1
    assert names(here.outside) == []


async def test_a_cleared_request_names_the_file_that_was_judged(here):
    os.symlink(here.write("a", "text"), here.project / "link")
    async with conversation(here) as talk:
        context, step = await as_a_tool(talk)
        cleared = await context.gate.clear_read(step, ReadFile("link", 1, 1))
    assert cleared.request.path == str(here.project / "a")
