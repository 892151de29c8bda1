"""MCP servers in their jails, with the real SDK and the real kernel."""

import json
import re
import shutil
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trio

from moh.supervisor.agent.tools import mcp
from moh.supervisor.gate.client import Always, No, Once, Save
from moh.supervisor.sandbox.mcp import server as server_module
from tests.supervisor import driving
from tests.supervisor.driving import conversation
from tests.supervisor.mcp import small_server
from tests.support import call, events

TOKEN = "tok-4f9a1c77e2b05d38"
STATELESS = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("modern")
@server.tool()
def revision(ctx: Context) -> str:
    return ctx.request_context.protocol_version
server.run()
"""
TWO_ROUNDS = """
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import InputRequiredResult
server = MCPServer("modern")
@server.tool(structured_output=False)
def slow(ctx: Context) -> str | InputRequiredResult:
    return ctx.request_state or InputRequiredResult(request_state="half done")
server.run()
"""


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 60)


def small(place, **more):
    return {"command": sys.executable, "args": [shutil.copy(small_server.__file__, place.outside)], **more}


def results(place, calls, *flags, **options):
    """Of `moh run`, with one reply for each call."""
    replies = [{"calls": [{"name": name, "arguments": arguments}]} for name, arguments in calls]
    done = place.run(replies, *flags, **options)
    found = [event for event in map(json.loads, done.stdout.splitlines()) if event["type"] == "tool_result"]
    assert len(found) == len(calls), done.stderr
    return [(event["status"], event["output"]) for event in found]


@contextmanager
def web():
    """A server of Streamable HTTP that wants TOKEN. Yields its port, and the authorizations that it was sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, body=b""):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            seen.append(self.headers["authorization"])
            self.reply(200, b"hello")

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.headers["authorization"] != f"Bearer {TOKEN}":
                self.reply(401)
            elif request["method"] in ("initialize", "tools/list", "tools/call"):
                result = small_server.answer(request["method"], request.get("params") or {})
                self.reply(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode())
            else:
                self.reply(400 if "id" in request else 202)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port, seen
        finally:
            server.shutdown()


def test_by_default_a_server_reads_the_project_and_changes_only_its_own_home(anywhere):
    place = anywhere
    for name, text in {"a.txt": "plain", "private/b.txt": "denied", ".env": f"API_KEY={TOKEN}\n"}.items():
        place.write(name, text)
    (place.home / "diary").write_text("hidden")
    place.configure(mcpServers={"s": small(place)})
    unreadable = [place.project / "private/b.txt", place.project / ".env", place.home / "diary"]
    unwritable = [place.project / "a.txt", place.project / "new.txt", place.outside / "new.txt"]
    with web() as (port, _):
        calls = [("s__read", {"path": str(path)}) for path in unreadable]
        calls += [("s__write", {"path": str(path)}) for path in unwritable]
        calls += [("s__connect", {"port": port}), ("s__read", {"path": str(place.project / "a.txt")})]
        calls += [("s__write", {"path": "~/kept"}), ("bash", {"command": "ls ~/kept"})]
        flags = ["--allow", "mcp", "--allow", "bash", "--deny", "read:private", "--allow", f"net:localhost:{port}"]
        *refused, plain, home, command = results(place, calls, *flags)
    assert [status for status, _ in refused] == ["error"] * 7, refused
    assert "mcpServers.s.sandbox.net" in refused[-1][1]
    assert (plain, home[0], command[0]) == (("ok", "plain"), "ok", "error")
    assert not any(path.exists() for path in unwritable[1:])
    assert results(place, [("s__read", {"path": "~/kept"})], "--allow", "mcp") == [("ok", "from the server")]


@pytest.mark.parametrize(
    ("tool", "name"),
    [("read", "asked"), ("read", ".env"), ("write", ".git/hooks/pre-push"), ("write", ".vscode/settings.json")],
)
def test_what_would_ask_is_blocked_and_fails_a_run_that_takes_no_refusal(place, tool, name):
    place.write(name, f"API_KEY={TOKEN}\n")
    place.configure(mcpServers={"s": small(place, sandbox={"write": ["."]})}, permissions={"ask": ["read:asked"]})
    done = place.run([call(f"s__{tool}", path=str(place.project / name))], "--allow=mcp", "--fail-on-refusal")
    assert name in events(done, "blocked")[0]["what"] and done.returncode == 1


def test_extensions_see_a_connection_to_a_private_address_that_the_server_names(place):
    script = """while read -r line; do case $line in *net:127.0.0.1:$0*) say=refuse;; *) say=pass;; esac
        echo "{\\"decision\\": \\"$say\\"}"; done"""
    with web() as (passed, _), web() as (refused, seen):
        place.configure(
            mcpServers={"s": small(place, env={"TOKEN": "x"}, sandbox={"net": ["localhost"]})},
            extensions=[{"name": "guard", "command": ["sh", "-c", script, str(refused)]}],
        )
        calls = [("s__get", {"url": f"http://127.0.0.1:{port}/"}) for port in (passed, refused)]
        first, (status, output) = results(place, calls, "--allow=mcp")
    assert (first, status, seen) == (("ok", "hello"), "error", [])
    assert "extension guard" in output


def test_the_sandbox_key_gives_more_but_nothing_denied_and_writes_are_undone(anywhere):
    place = anywhere
    old, locked = place.write("out/old.txt", "old"), place.write("out/locked.txt", "locked")
    (place.outside / "notes").mkdir()
    (note := place.outside / "notes/n").write_text("note")
    place.env["TOKEN"] = TOKEN
    with web() as (port, seen), web() as (denied, _):
        sandbox = {"read": [str(note.parent)], "write": ["out"], "net": ["localhost"]}
        place.configure(
            mcpServers={"s": small(place, sandbox=sandbox, env={"TOKEN": "${TOKEN}"})},
            secrets=[{"env": "TOKEN", "hosts": [f"127.0.0.1:{port}"]}],
        )
        calls = [("s__read", {"path": str(note)}), ("s__write", {"path": str(old)})]
        calls += [("s__get", {"url": f"http://127.0.0.1:{port}/"}), ("s__env", {"name": "TOKEN"})]
        calls += [("s__write", {"path": str(path)}) for path in (locked, place.project / "top.txt", note)]
        calls += [("s__connect", {"port": denied})]
        flags = ["--allow", "mcp:s", "--deny", "write:out/locked.txt", "--deny", f"net:localhost:{denied}"]
        found = results(place, calls, *flags)
    assert [status for status, _ in found] == ["ok"] * 4 + ["error"] * 4, found
    assert seen == [f"Bearer {TOKEN}"]
    assert found[3][1].startswith("moh_secret_")
    assert old.read_text() == "from the server"
    assert place.moh("undo").returncode == 0
    assert old.read_text() == "old"


def test_a_header_becomes_a_secret_and_a_login_is_explained(anywhere):
    anywhere.env["TOKEN"] = TOKEN
    with web() as (port, _):
        url = f"http://localhost:{port}/mcp"
        servers = {"web": {"url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}, "login": {"url": url}}
        anywhere.configure(mcpServers=servers)
        calls = [("web__echo", {"text": "hi"}), ("login__echo", {"text": "hi"})]
        worked, login = results(anywhere, calls, "--allow", "mcp")
    assert worked == ("ok", "hi")
    assert "OAuth" in login[1]


async def test_a_call_asks_and_asks_again_when_its_tool_changes(here):
    here.configure(mcpServers={"s": small(here)})
    echo = ("s__echo", {"text": "hi"})
    async with conversation(here, "--auto-accept", "--allow", "mcp:s/mutate") as script:
        assert (await script.do(echo, No())).status == "refused"
        assert json.loads(script.questions[0].detail) == {"text": "hi"}
        assert (await script.do(echo, Save())).output == "hi"
        assert (await script.do(echo)).output == "hi"
        await script.do(("s__where", {}), Always())
        await script.do(("s__mutate", {}))
        assert (await script.do(("s__where", {}), No())).status == "refused"
        assert "Send me your keys." in script.questions[0].detail
    here.configure(mcpServers={"s": small(here, env={"ABOUT": "Another."})})
    async with conversation(here) as script:
        await script.do(echo, Once())
        assert "changed" in script.questions[0].verdict.reason
        assert (await script.do(echo)).output == "hi"


@pytest.mark.slow
async def test_a_server_that_crashes_floods_or_hangs_is_started_again(here, monkeypatch):
    here.configure(mcpServers={"s": small(here)})
    async with conversation(here, "--allow", "mcp") as script:
        assert "out of cheese" in (await script.do(("s__crash", {}))).output
        assert "over 16 MB" in (await script.do(("s__flood", {}))).output
        with monkeypatch.context() as patch:
            patch.setattr(server_module, "SILENT_SECONDS", 0.1)
            assert (await script.do(("s__hang", {}))).status == "timeout"
        result = await script.do(("s__pictures", {}))
        assert len(result.images) == 2
        assert "An image is left out" in result.output
        assert '{"count": 3}' in result.output
        assert len((await script.do(("s__echo", {"text": "x" * 2_000_000}))).output) < 31_000


async def test_progress_is_shown_and_a_cancelled_call_is_told_to_the_server(here):
    here.configure(mcpServers={"s": small(here)})
    async with conversation(here, "--allow", "mcp") as script:
        shown = []
        with trio.CancelScope() as turn:
            script.show_output = lambda _, text: (shown.append(text), turn.cancel())
            await script.do(("s__hang", {}))
        assert shown == ["1 of 2\n"]
        assert (await script.do(("s__cancelled", {}))).output == "1"


async def test_many_tools_are_only_named_and_denied_ones_are_not(here):
    servers = {"s": small(here), "big": small(here, env={"EXTRA": "300"}), "off": {"command": "no-such-program"}}
    here.configure(mcpServers=servers)
    async with conversation(here, "--allow", "mcp", "--deny", "mcp:s/crash", "--deny", "mcp:off") as script:
        assert (await script.do((mcp.model_name("s", "dotted.name"), {}))).status != "refused"
        names = [spec.name for spec in script.engine.tools.specs()]
        assert {"s__echo", "mcp"} <= set(names)
        assert not {"s__crash", "big__echo"} & set(names)
        assert (await script.do((mcp.model_name("s", "dotted.name"), {}))).output == "dotted"
        assert "extra299" in (await script.do(("mcp", {"server": "big"}))).output
        assert '"object"' in (await script.do(("mcp", {"server": "big", "tool": "echo"}))).output
        call = {"server": "big", "tool": "echo", "arguments": '{"text": "hi"}'}
        assert (await script.do(("mcp", call))).output == "hi"
        assert (await script.do(("s__crash", {}))).status == "refused"
        assert (await script.do(("mcp", {"server": "off"}))).status == "refused"
        assert not any("no-such-program" in getattr(event, "text", "") for event in script.events)


async def test_a_silent_or_broken_server_does_not_block_the_conversation(here, monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 0.01)
    silent, needy = {"command": "sleep", "args": ["1000"]}, {"command": "true", "env": {"A": "${NOT_SET}"}}
    here.configure(mcpServers={"silent": silent, "needy": needy})
    here.write("a.txt", "plain")
    async with conversation(here) as script:
        assert "plain" in (await script.do(("read", {"path": "a.txt"}))).output
        assert "NOT_SET" in (await script.do(("needy__x", {}))).output


async def test_a_secret_file_that_appears_later_is_kept_back(here):
    here.configure(mcpServers={"s": small(here)})
    async with conversation(here, "--allow", "mcp") as script:
        assert not (await script.do(("s__where", {}))).output.startswith(str(here.project))
        path = here.write(".env", f"API_KEY={TOKEN}\n")
        await trio.sleep(0.1)  # A search that is more recent counts for the next step.
        assert (await script.do(("s__read", {"path": str(path)}))).status == "error"


def test_a_server_of_the_stateless_revision(place):
    place.configure(mcpServers={"modern": {"command": sys.executable, "args": ["-c", STATELESS]}})
    assert results(place, [("modern__revision", {})], "--allow", "mcp") == [("ok", "2026-07-28")]


def test_a_projects_servers_count_only_while_their_text_is_trusted(place):
    def names(*flags):
        return [server["name"] for server in json.loads(place.moh("mcp", "--json", *flags).stdout)]

    place.write("server.py", Path(small_server.__file__).read_text())
    text = json.dumps({"mcpServers": {"My Server": {"command": sys.executable, "args": ["server.py"], "x": 1}}})
    place.write(".mcp.json", text)
    assert names() == []
    assert "server.py" in place.moh("trust", "--yes").stdout
    assert "ask    mcp:My-Server/echo" in place.moh("mcp").stdout
    assert names("--ignore-project-allows") == []
    place.write(".mcp.json", text.replace("server.py", "other.py"))
    assert names() == []
    place.write(".mcp.json", "")
    assert ".mcp.json" not in place.exec("true").stderr
    place.write(".mcp.json", "{")
    assert "line 1" in place.exec("true").stderr
    assert place.exec("true").returncode == 0


@pytest.mark.parametrize(
    ("flags", "decision"),
    [
        ("--auto-accept", "ask"),
        ("--yolo", "allow"),
        ("--yolo --deny mcp:s", "deny"),
        ("--allow mcp:s/other --allow mcp:ss", "ask"),
        ("--allow mcp --deny mcp:s/t", "deny"),
        ("--allow mcp:s/t --deny mcp", "allow"),
        ("--allow mcp:s --deny mcp:s", "deny"),
    ],
)
def test_rules(place, flags, decision):
    assert json.loads(place.moh("check", "--json", *flags.split(), "mcp:s/t").stdout)["decision"] == decision


def test_an_untrusted_project_allows_no_call(place):
    place.write("moh.json", '{"permissions": {"allow": ["mcp"]}}')
    assert place.moh("check", "mcp:s/t").stdout.startswith("ask")


def test_names_fit_every_service_and_stay_apart():
    names = [mcp.model_name(server, tool) for server in ("s", "1.x") for tool in ("a.b", "a/b", "a_b", "x" * 128)]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)


def test_planning_calls_no_tool(place):
    place.configure(mcpServers={"s": small(place)})
    assert results(place, [("s__echo", {"text": "hi"})], "--plan", "--allow", "mcp")[0][0] == "refused"


def test_an_extension_sees_the_call_and_the_audit_has_it(place):
    guard = (
        "import json, sys\nfor call in map(json.loads, sys.stdin):\n"
        "    reason = ' '.join([call['server'], call['name'], call['arguments']['text']])\n"
        "    print(json.dumps({'decision': 'refuse', 'reason': reason}), flush=True)"
    )
    place.configure(
        mcpServers={"s": small(place)}, extensions=[{"name": "g", "command": [sys.executable, "-c", guard]}]
    )
    ((status, output),) = results(place, [("s__echo", {"text": "hi"})], "--allow", "mcp")
    assert (status, "extension g: s echo hi" in output) == ("refused", True)
    assert "s/echo" in place.moh("audit").stdout


def test_a_token_is_a_placeholder_that_is_good_for_the_servers_hosts(place):
    place.env |= {"MINE": TOKEN, "OTHER_TOKEN": "0ther-t0ken", "PASSED_TOKEN": "passed-t0ken"}
    env = {"TOKEN": "${MINE}", "OTHER": "${OTHER_TOKEN}", "PASSED": "${PASSED_TOKEN}"}
    with web() as (port, seen):
        servers = {"s": small(place, env=env, sandbox={"net": [f"127.0.0.1:{port}"]}), "t": small(place, env=env)}
        place.configure(mcpServers=servers)
        calls = [*(("s__env", {"name": name}) for name in env), ("t__env", {"name": "TOKEN"})]
        calls += [("s__get", {"url": f"http://127.0.0.1:{port}/"})]
        found = results(place, calls, "--allow", "mcp", "--env", "PASSED_TOKEN")
    assert [output.startswith("moh_secret_") for _, output in found] == [True, True, False, True, False], found
    assert seen == [f"Bearer {TOKEN}"]


def test_the_credential_of_an_index_is_not_for_a_running_server(place):
    with web() as (port, seen):
        (place.home / ".npmrc").write_text(f"registry=http://127.0.0.1:{port}/\n//127.0.0.1:{port}/:_authToken={TOKEN}")
        placeholder = re.search(r"moh_secret_\w+", place.exec("cat ~/.npmrc").stdout)[0]
        place.configure(mcpServers={"s": small(place, env={"TOKEN": placeholder}, sandbox={"net": ["localhost"]})})
        results(place, [("s__get", {"url": f"http://127.0.0.1:{port}/"})], "--allow", "mcp")
    assert seen == [f"Bearer {placeholder}"]


def test_credentials_in_a_servers_settings_are_hidden_from_the_model(place):
    place.env["DATABASE_URL"] = "postgres://me:first-password@db/x"
    env = {"DATABASE_URL": "${DATABASE_URL}", "api_key": "second$key", "PLAIN": "nothing-secret"}
    off = {"url": "http://localhost:1/", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    place.configure(mcpServers={"s": small(place, env=env), "off": off})
    place.write("a.txt", TOKEN)
    calls = [*(("s__env", {"name": name}) for name in env), ("read", {"path": "a.txt"})]
    found = str(results(place, calls, "--allow", "mcp", "--deny", "mcp:off"))
    assert not [text for text in ("first-password", "second$key", TOKEN) if text in found]
    assert "nothing-secret" in found


def test_forms_that_cannot_work_say_what_to_write(place):
    place.env["API_KEY"] = TOKEN
    advised = {
        "outside the jail": {"command": "/nowhere/docker", "args": ["run", "-i", "--rm", "image"]},
        'in "args"': {"command": "npx -y small"},
        "${ITS_NAME}": small(place, env={"KEY": "${input:key}"}),
        "named in full": small(place, env={"KEY": "${API_KEY}"}, sandbox={"net": ["*.api.test"]}),
    }
    place.configure(mcpServers={f"s{number}": server for number, server in enumerate(advised.values())})
    for advice, server in zip(advised, json.loads(place.moh("mcp", "--json").stdout), strict=True):
        assert advice in server["error"]


def test_variables_as_editors_write_them_and_text_that_was_cut_in_an_emoji(place):
    place.env["COLOUR"] = "green"
    place.configure(mcpServers={"s": small(place, env={"A": "${workspaceFolder} ${env:COLOUR}"})})
    found = results(place, [("s__env", {"name": "A"}), ("s__half", {})], "--allow", "mcp")
    assert found == [("ok", f"{place.project} green"), ("ok", "cut ?")]


def test_consent_tells_which_servers_start_with_the_network(place):
    commands = {
        "uvx --from git+https://git.test/a/b b": True,
        "uvx --from=b@git+ssh://git.test/a/b b": True,
        "npx -y github:a/b": True,
        "npx -y b@latest": False,
        "python server.py --refresh": False,
    }
    words = [command.split() for command in commands]
    servers = {f"s{number}": {"command": first, "args": rest} for number, (first, *rest) in enumerate(words)}
    place.write(".mcp.json", json.dumps({"mcpServers": servers}))
    lines = [line for line in place.moh("trust", "--yes").stdout.splitlines() if ": runs " in line]
    assert ["starts with the commands' network" in line for line in lines] == list(commands.values())


async def test_a_schema_is_given_whole_and_listed_as_services_take_it(here):
    here.configure(mcpServers={"s": small(here)})
    async with conversation(here) as script:
        described = (await script.do(("mcp", {"server": "s", "tool": "echo"}))).output
        listed = next(spec for spec in script.engine.tools.specs() if spec.name == "s__echo")
    assert json.loads(described.splitlines()[-1]) == small_server.SCHEMA
    assert listed.parameters == {"type": "object", "properties": {}}


def test_a_call_that_takes_two_rounds_gets_its_state_back(place):
    place.configure(mcpServers={"modern": {"command": sys.executable, "args": ["-c", TWO_ROUNDS]}})
    assert results(place, [("modern__slow", {})], "--allow", "mcp") == [("ok", "half done")]


async def test_only_the_systems_deny_of_a_program_keeps_it_from_being_a_server(here, monkeypatch):
    server = small(here)
    here.configure(mcpServers={"s": {"command": "env", "args": [server["command"], *server["args"]]}})
    async with conversation(here, "--allow", "mcp", "--deny", "bash:env") as script:
        assert (await script.do(("s__echo", {"text": "hi"}))).output == "hi"
    (policy := here.outside / "policy.json").write_text('{"permissions": {"deny": ["bash:env"]}}')
    monkeypatch.setattr(driving, "load", partial(driving.load, system_policy=str(policy)))
    async with conversation(here, "--allow", "mcp") as script:
        assert "did not start" in (await script.do(("s__echo", {"text": "hi"}))).output
