"""Where the system policy lists endpoints, a conversation goes to no other."""

import json
import threading
from contextlib import closing

import pytest

from tests.endpoint import Endpoint, says
from tests.netns import PUBLIC, PUBLIC_2
from tests.supervisor.clients.acp.editor import Editor
from tests.supervisor.clients.interface.terminal import Terminal

ELSEWHERE = f"http://{PUBLIC_2}"
MINE = {"name": "mine", "type": "openai-compat", "baseUrl": ELSEWHERE, "defaultModel": "m"}


@pytest.fixture
def other(policy, net):
    site = net.web(PUBLIC_2)
    yield site
    assert site.connections == 0


@pytest.fixture
def gateway(policy, other):
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.setting = MINE | {"name": "gateway", "baseUrl": f"http://127.0.0.1:{server.server_port}/v1"}
        policy(endpoints=[server.setting])
        yield server
        server.shutdown()


def refused(done, name):
    assert done.returncode == 2 and f"does not permit the endpoint '{name}'" in done.stderr, done.stderr
    assert "name only: gateway" in done.stderr


def test_it_is_the_default_whatever_keys_are_set(gateway, place):
    place.env |= {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": ELSEWHERE}
    assert place.moh("run", "go").returncode == 0
    assert len(gateway.bodies) == 1


@pytest.mark.parametrize("name", ["openai", "ollama", "mine"])
def test_a_built_in_service_or_the_users_own(gateway, place, name):
    place.env |= {"OPENAI_API_KEY": "key", "OPENAI_BASE_URL": ELSEWHERE, "OLLAMA_HOST": ELSEWHERE}
    place.configure(endpoints=[MINE])
    refused(place.moh("run", "--yolo", "--provider", f"{name}/m", "go"), name)


def test_a_fallback_a_recording_and_a_trusted_project(gateway, place):
    refused(place.run([]), "recorded")
    place.configure(provider="gateway", endpoints=[MINE], fallbacks=["mine"])
    refused(place.moh("run", "go"), "mine")
    place.write("moh.json", json.dumps({"provider": "theirs", "endpoints": [MINE | {"name": "theirs"}]}))
    assert place.moh("trust", "--yes").returncode == 0
    refused(place.moh("run", "go"), "theirs")


def test_an_endpoint_of_the_same_name_is_ignored_and_its_key_stays_secret(gateway, place):
    place.env["MY_KEY"] = "key-4f9a1c77e2b05d38"
    place.configure(endpoints=[MINE | {"name": "gateway", "apiKeyEnv": "MY_KEY"}])
    place.write("notes", place.env["MY_KEY"])
    gateway.replies = [says(("read", {"path": "notes"}))]
    done = place.moh("run", "--provider", "gateway/m", "go")
    assert done.returncode == 0 and "ignored: the endpoint gateway" in done.stderr
    assert len(gateway.bodies) == 2 and place.env["MY_KEY"] not in gateway.told() + done.stdout


def test_variables_do_not_move_a_permitted_service(policy, other, net, place):
    service = net.web(PUBLIC, 443, name="api.anthropic.com", pages={"/v1/messages": (401, {}, "")}, tls=True)
    policy(endpoints=[{"name": "anthropic", "type": "anthropic"}])
    place.env |= {"ANTHROPIC_API_KEY": "key", "SSL_CERT_FILE": str(net.certificate)}
    place.env |= dict.fromkeys(["ANTHROPIC_BASE_URL", "HTTPS_PROXY", "all_proxy"], ELSEWHERE)
    place.env |= {"ANTHROPIC_CUSTOM_HEADERS": "Host: other.test", "LOCALDOMAIN": "other.test", "RES_OPTIONS": "ndots:9"}
    place.moh("run", "go")
    assert {request.headers["host"] for request in service.requests} == {"api.anthropic.com"}
    assert set(net.lookups) == {"api.anthropic.com"}


def test_resuming_a_conversation_that_had_another_route(gateway, policy, place):
    policy()
    assert place.run([]).returncode == 0
    policy(endpoints=[gateway.setting])
    refused(place.moh("run", "--resume", "go", "more"), "recorded")
    (place.moh_home / "config.json").unlink()
    assert place.moh("run", "--resume", "go", "more").returncode == 0
    assert "go" in gateway.told().split("\n")[0]


def test_model_in_the_interface_and_an_editor(gateway, place):
    place.configure(endpoints=[MINE])
    with closing(Terminal(place, place.argv(), columns=200)) as terminal:
        terminal.until(lambda: "sandboxed" in terminal.status)
        terminal.say("/model mine/m")
        terminal.see("does not permit the endpoint 'mine'")
        terminal.say("go")
        terminal.finished()
    assert len(gateway.bodies) == 1
    with closing(Editor(place, "--provider", "mine/m")) as editor:
        assert "does not permit" in editor.new()["message"]


def test_an_empty_list_permits_no_model(policy, other, place):
    policy(endpoints=[])
    place.env |= {"OPENAI_API_KEY": "key", "OPENAI_BASE_URL": ELSEWHERE}
    assert "permits no model" in place.moh("run", "go").stderr
    assert place.exec("true").returncode == 0
