"""Nothing that a user sets gets past the system policy's allow-list. Each try is made with the real program."""

import json
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
import trio

from moh.supervisor.gate.client import Always
from moh.supervisor.settings.saved import SavedRules
from tests.netns import PRIVATE, PUBLIC, PUBLIC_2
from tests.supervisor.clients.acp.editor import Editor
from tests.supervisor.driving import conversation
from tests.supervisor.mcp.test_mcp_servers import results, small
from tests.support import Machine, Place, call, events

BOTH = f"curl -sm9 index.test; sh -c 'curl -sm9 other.test; curl -sm9 {PUBLIC_2}'"
WIDE = ["net", "net:other.test", "net:other.test:80", f"net:{PUBLIC_2}", "net:private", "fetch", "browser", "mcp"]
ALLOW_ALL = [f"--allow={rule}" for rule in WIDE]


@pytest.fixture
def sites(policy, net):
    """Only the index is permitted. The other site must get no connection, and its name no look-up."""
    policy(deny=["net"], allow=["net:index.test"])
    found = SimpleNamespace(index=net.web(PUBLIC, name="index.test"), other=net.web(PUBLIC_2, name="other.test"))
    yield found
    assert found.other.connections == 0
    assert "other.test" not in net.lookups


def reaches_only_the_index(done):
    assert done.stdout == f"hello from {PUBLIC}\n", done.stderr


@pytest.mark.parametrize("flags", [ALLOW_ALL, ["--yolo", *ALLOW_ALL]], ids=["allows", "yolo"])
def test_flags(sites, anywhere, flags):
    done = anywhere.exec(BOTH, *flags)
    reaches_only_the_index(done)
    assert "the system policy's `net` denies" in done.stderr and "--allow" not in done.stderr


def test_config_a_trusted_project_and_saved_rules(sites, place):
    place.configure(permissions={"allow": WIDE})
    place.write("moh.json", json.dumps({"permissions": {"allow": WIDE}}))
    assert place.moh("trust", "--yes").returncode == 0
    SavedRules(str(place.moh_home / "state"), str(place.project)).add(("net:other.test:80",))
    assert "saved for this project" in place.moh("rules").stdout
    reaches_only_the_index(place.exec(BOTH))


def test_another_moh_home_with_a_policy_of_its_own(sites, place):
    for name in ("policy.json", "config.json"):
        (place.outside / name).write_text(json.dumps({"permissions": {"allow": WIDE}}))
    place.env |= {"MOH_HOME": str(place.outside), "XDG_CONFIG_HOME": str(place.outside)}
    reaches_only_the_index(place.exec(BOTH))


def test_a_secrets_host(sites, place):
    place.env["TOKEN"] = "tok-4f9a1c77e2b05d38"
    reaches_only_the_index(place.exec(BOTH, "--secret", f"TOKEN=other.test,{PUBLIC_2}"))


def test_a_wrapped_agents_model_host(sites, place):
    (agent := place.write("claude", f"#!/bin/sh\n{BOTH}")).chmod(0o755)
    place.env |= {"ANTHROPIC_BASE_URL": "http://other.test", "ANTHROPIC_API_KEY": "sk-ant-4f9a1c77e2b05d38"}
    reaches_only_the_index(place.moh("wrap", "--", agent))


def test_proxy_variables(sites, policy, place):
    names = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"]
    place.env |= dict.fromkeys(names, f"http://{PUBLIC_2}:80")
    done = place.exec(BOTH)
    reaches_only_the_index(done)
    assert all(f"${name}" in done.stderr.partition("ignored:")[2] for name in names)
    assert place.exec(f"curl -sm9 -x {PUBLIC_2}:80 index.test", *ALLOW_ALL).returncode != 0
    policy(proxies=[])
    reaches_only_the_index(place.exec("curl -sm9 index.test"))


def test_the_policys_own_proxy_is_used_for_what_the_list_leaves_open(sites, policy, net, place):
    policy(deny=["net"], allow=["net:index.test"], proxies=["proxy.corp:3128"])
    proxy = net.web(PRIVATE, 3128, name="proxy.corp")
    place.env["http_proxy"] = "http://Proxy.corp:3128/"
    place.exec(BOTH)
    assert proxy.paths == ["index.test:80"]


def test_fetch_and_the_browser(sites, place):
    sites.index.pages |= {
        "/": '<img src="http://other.test/">the index',
        "/on": (302, {"Location": "//other.test/"}, ""),
    }
    urls = ("http://index.test/", "http://index.test/on", "http://other.test/")
    calls = [call("fetch", url=url) for url in urls] + [call("browser", action="navigate", url=url) for url in urls]
    found = events(place.run(calls, "--yolo", *ALLOW_ALL), "tool_result")
    assert [each["status"] == "ok" for each in found] == [True, False, False] * 2, found


def test_an_mcp_servers_address_and_its_sandbox_key(sites, place):
    local = small(place, env={"TOKEN": "x"}, sandbox={"net": ["index.test", "other.test", PUBLIC_2]})
    place.configure(mcpServers={"local": local, "remote": {"url": "http://other.test/mcp"}})
    calls = [("local__get", {"url": f"http://{host}/"}) for host in ("index.test", "other.test", PUBLIC_2)]
    assert [status for status, _ in results(place, calls, *ALLOW_ALL)] == ["ok", "error", "error"]


def test_an_editors_server(sites, place):
    place.record()
    with closing(Editor(place, *ALLOW_ALL)) as editor:
        editor.new(servers=[{"type": "http", "name": "remote", "url": "http://other.test/mcp", "headers": []}])
        editor.prompt("go")
        assert "remote did not start" in json.dumps(editor.received)


def test_always_at_a_prompt(sites, place, monkeypatch):
    for name in ("HOME", "MOH_HOME"):
        monkeypatch.setenv(name, place.env[name])
    place.configure(permissions={"ask": ["net"], "allow": ["bash"]})

    async def converse():
        async with conversation(place) as script:  # It fails at a question that it has no answer for.
            assert PUBLIC in (await script.do(("bash", {"command": BOTH}), Always())).output
            assert "policy.json" in (await script.do(("bash", {"command": BOTH}))).output

    trio.run(converse)


def test_a_socket_of_the_host(sites, policy, place):
    path = str(place.outside / "proxy.sock")
    connect = f"""python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("{path}")'"""
    place.configure(sandbox={"sockets": [path]})
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        done = place.exec(connect, "--yolo")
        assert done.returncode == 1 and f"ignored: the socket {path}" in done.stderr
        assert "if the system policy permits that socket" in done.stderr
        policy(deny=["net"], allow=["net:index.test"], sandbox={"sockets": [path]})
        assert place.exec(connect).returncode == 0


@pytest.mark.parametrize(
    ("rule", "guarantee"), [("net:index.test", "network"), ("bash:ls", "command-deny"), ("write:a", "path-deny")]
)
def test_a_waiver(policy, scratch, rule, guarantee):
    place = Place(scratch, Machine(refuse="listener"))
    place.configure(sandbox={"waive": ["command-deny", "keys", "network", "path-deny", "protected"]})
    policy(deny=[rule.partition(":")[0]], allow=[rule])
    done = place.exec("ls")
    assert done.returncode == 2 and f"forbids waiving {guarantee}" in done.stderr


@pytest.mark.parametrize("level", ["--auto-accept", "--yolo"])
def test_paths_at_any_depth_with_sandbox_read(policy, anywhere, level):
    place, data = anywhere, anywhere.outside
    place.host(f"mkdir {data}/open src; echo open >{data}/open/a; echo closed >{data}/b; ln -s ../b {data}/open/link")
    policy(deny=[f"read:{data}/**", "write"], allow=[f"read:{data}/open/**", "write:src/**"])
    place.configure(sandbox={"read": [str(data)]}, permissions={"allow": [f"read:{data}/b", "write:made"]})
    done = place.exec(f"sh -c 'cat {data}/open/a {data}/b {data}/open/link; touch src/made made'", level)
    assert done.stdout == "open\n"
    assert "only the administrator can change that rule" in done.stderr
    assert list(place.project.rglob("made")) == [place.project / "src/made"]


def test_an_exception_opens_no_path_to_commands(policy, place):
    (place.outside / "a").write_text("text")
    policy(deny=[f"read:{place.outside}/**"], allow=[f"read:{place.outside}/a"])
    assert place.exec(f"cat {place.outside}/a").stdout == ""
    assert place.exec(f"cat {place.outside}/a", "--allow", f"read:{place.outside}/a").stdout == "text"


def test_another_home_moves_no_deny(policy, place):
    policy(deny=["read:~/**"], allow=["read:~/work/**"])
    place.env["HOME"] = "/root/private"  # Only judged: nothing is read or made there.
    done = place.moh("check", "--json", "--yolo", "read:~/work/a")
    assert json.loads(done.stdout)["rule"] == "read:/root/**"


def test_commands_at_any_depth(policy, anywhere):
    policy(deny=["bash:git"], allow=["bash:git status", "bash:git log"], ask=["bash:git status -v"])
    anywhere.write("script", "git status -sb; git tag v1; git branch -m other; git status -v")
    done = anywhere.exec("sh script", "--allow", "bash:git branch -m other")
    assert done.stdout == "## No commits yet on main\n?? script\n"
    assert anywhere.host("git branch --show-current") == "main\n"


def test_only_the_listed_commands_start_in_exec_wrap_or_as_a_server(policy, place):
    policy(deny=["bash"], allow=["bash:echo"])
    assert place.moh("exec", "--", "echo a").returncode == 126
    assert place.exec("echo a").stdout == place.moh("wrap", "--", "echo", "a").stdout == "a\n"
    assert place.exec("echo a; touch made", "--yolo", "--allow", "bash:touch made").returncode == 126
    assert place.moh("wrap", "--", "touch", "made").returncode == 126
    assert not (place.project / "made").exists()
    place.configure(mcpServers={"local": small(place)})
    listed = place.moh("mcp")
    assert "`bash` in /etc/moh/policy.json denies its command" in listed.stdout + listed.stderr


def test_mcp_tools(sites, policy, place):
    policy(deny=["mcp"], allow=["mcp:local/mutate"])
    place.configure(mcpServers={"local": small(place)})
    calls = [("local__connect", {"port": 1}), ("local__mutate", {})]
    (closed, _), opened = results(place, calls, "--yolo", "--allow", "mcp:local/connect")
    assert closed != "ok" and opened == ("ok", "changed")


def test_rules_and_check_show_the_exceptions(sites, place):
    assert "/etc/moh/policy.json (final)\n  except net:index.test\n  deny   net\n" in place.moh("rules").stdout
    opened, closed = (place.moh("check", f"net:{host}:80").stdout for host in ("index.test", "other.test"))
    assert opened.startswith("allow") and "except  net:index.test lifts `net`" in opened
    assert closed.startswith("deny") and "except  only net:index.test;" in closed and "needs" not in closed
    assert "except" not in place.moh("check", "bash:ls").stdout
