"""The manual's "only our gateway and our index", as it is written there, in each client."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.endpoint import says
from tests.netns import PUBLIC, PUBLIC_2, PUBLIC_6
from tests.supervisor.clients.acp.editor import Editor
from tests.supervisor.mcp.test_mcp_servers import small
from tests.supervisor.providers.streams import chat, sse
from tests.support import events

MANUAL = Path(__file__).parents[3] / "docs/system-policy.md"
INDEX, OTHER = "https://index.corp.example/", "https://other.test/"
BOTH = f"curl -sm9 {INDEX}; curl -sm9 {OTHER}"


@pytest.mark.slow
def test_only_the_gateway_and_the_index_are_reached(etc, net, place):
    Path(etc, "policy.json").write_text(re.search(r"<<'EOF'\n(.*?)^EOF", MANUAL.read_text(), re.S | re.M)[1])
    replies, trusted = [], place.outside / "trusted.pem"

    def model(_):
        return 200, {"Content-Type": "text/event-stream"}, sse(chat(replies.pop(0) if replies else says()))

    def serve(address, name, pages):
        site = net.web(address, 443, name=name, pages=pages, tls=True)
        with trusted.open("a") as file:
            file.write(net.certificate.read_text())
        return site

    gateway = serve(PUBLIC_6, "llm.corp.example", {"/v1/chat/completions": model, "/": "the gateway"})
    index, other = serve(PUBLIC, "index.corp.example", {"/": "the index"}), serve(PUBLIC_2, "other.test", {})
    place.env |= {"GATEWAY_KEY": "key-4f9a1c77e2b05d38", "SSL_CERT_FILE": str(trusted)}
    server = small(place, env={"TOKEN": "x"}, sandbox={"net": ["index.corp.example", "other.test"]})
    place.configure(permissions={"allow": ["bash", "mcp", "net", "net:other.test"]})

    assert place.exec(BOTH).stdout == "the index"
    wrapped = place.moh("wrap", "--", "sh", "-c", f"{BOTH}; curl -sm9 https://llm.corp.example/")
    assert wrapped.stdout == "the indexthe gateway"

    place.configure(mcpServers={"s": server})
    calls = [(tool, {"url": url}) for tool in ("fetch", "s__get") for url in (INDEX, OTHER)]
    replies += [says(("bash", {"command": BOTH})), *map(says, calls)]
    found = events(place.moh("run", "go"), "tool_result")
    assert ["the index" in each["output"] for each in found] == [True, True, False, True, False], found

    replies.append(says(("bash", {"command": BOTH})))
    with closing(Editor(place)) as editor:
        editor.new()
        editor.prompt("go")
        assert "the index" in json.dumps(editor.calls())

    assert (len(index.requests), other.connections) == (6, 0) and "other.test" not in net.lookups
    assert gateway.requests[-1].headers["authorization"] == f"Bearer {place.env['GATEWAY_KEY']}"
