"""Records as moh has written them, under the names that it gave them, still open whole."""

import os
from hashlib import sha256
from pathlib import Path

import pytest

from moh.supervisor.gate.mcp import ServerGate
from moh.supervisor.gate.secret_files import SecretFiles
from moh.supervisor.settings.identity import birth_time
from moh.supervisor.settings.tool_pins import ToolPins
from moh.worker.protocol.steps import ServerTool

STORED = Path(__file__).with_name("stored")


def restore(site, example, folder):
    """Returns moh's state folder."""
    project, state = str(site.project), site.place.moh_home / "state"
    key = project if folder == "trust" else f"{os.stat(project).st_ino} {birth_time(project) or project}"
    (state / folder).mkdir(parents=True)
    text = (STORED / example).read_text().replace("PROJECT", project)
    (state / folder / f"{sha256(key.encode()).hexdigest()}.json").write_text(text)
    return str(state)


@pytest.mark.parametrize(("example", "servers"), [("trust-0.1.0.json", []), ("trust-1.json", ["docs"])])
def test_consent_and_remembered_rules(site, example, servers):
    site.put((STORED / "moh-0.1.0.json").read_text())
    site.place.write("guard.py", "from moh_extension import serve\n\nserve(lambda action: None)\n")
    if servers:
        site.place.write(".mcp.json", '{"mcpServers": {"docs": {"command": "docs-server"}}}\n')
    restore(site, example, "trust")
    trusted = site.start()
    assert (trusted.notices, trusted.sandbox.env, trusted.sandbox.limits.memory_mb) == ((), ("DEBUG",), 2048)
    assert [server.name for server in trusted.mcp_servers] == servers
    assert site.decide("net:localhost:5432") == site.decide("bash:npm test") == "allow"

    site.put({})
    assert [extension.name for extension in site.start().extensions] == ["guard"]
    denied = ["read:a/b.pem", "fetch:https://example.com/a,b/c", "bash:git push", "read:private", "write:private/a"]
    assert {site.decide(action) for action in denied} == {"deny"}
    assert site.decide("fetch:https://example.com/") == "ask"


def test_saved_rules(site):
    restore(site, "rules-1.json", "rules")
    saved = [rule.text for rule in site.start().rules if rule.source == "saved"]
    assert saved == ["bash:git status", "inspect", "write:*.py", "mcp:docs/search"]


def test_tool_pins(site):
    gate = ServerGate(None, None, ToolPins(restore(site, "tool-pins-1.json", "mcp"), str(site.project)))
    tools = [ServerTool("search", text, {"type": "object"}, True) for text in ("Finds pages.", "Deletes pages.")]
    assert [gate.has_changed("docs", tool) for tool in tools] == [False, True]


def test_what_is_known_of_secret_files(site):
    site.place.host("echo B=2 > ci.env; git add ci.env; echo B=edited > ci.env; echo A=1 > .env; echo C=3 > made.env")
    files = SecretFiles(restore(site, "secret-files-1.json", "secret-files"), str(site.project))
    assert files.last_found() == [f"{site.project}/.env"]
    assert [name for name in (".env", "ci.env", "made.env") if files.is_secret(f"{site.project}/{name}")] == [".env"]
