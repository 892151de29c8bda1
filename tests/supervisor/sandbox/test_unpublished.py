import pytest
import trio

from moh.supervisor.gate.client import No
from tests.netns import net  # noqa: F401
from tests.supervisor.agent.tools.using import bash, job
from tests.supervisor.driving import conversation
from tests.support import eventually

SERVE = "until [ -e go ]; do sleep 0.02; done; python3 -m http.server 8123 -b 127.0.0.1"


async def test_a_server_that_the_person_keeps_closed_is_not_called_blocked(net, here):  # noqa: F811
    async with conversation(here, "--allow", "bash") as talk:
        await talk.do(bash(SERVE, background=True))
        if talk.events[0].sandbox.mechanism != "namespaces":
            pytest.skip("without namespaces, a server is on the host's loopback already")
        talk.answers = [No()]
        here.write("go", "")
        await trio.to_thread.run_sync(eventually, lambda: not talk.answers)
        reached = await talk.do(bash("curl -sI http://127.0.0.1:8123/"))
        told = await talk.do(job("read", 1))
    assert "200 OK" in reached.output
    assert "[Port 8123 is not open to the person's own browser. You can still reach it at localhost.]" in told.output
    assert "blocked" not in told.output
