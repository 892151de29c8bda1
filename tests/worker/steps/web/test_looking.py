"""Connections, pages and protected files, for an agent that may only look."""

import pytest

from tests.netns import PUBLIC, PUBLIC_2
from tests.supervisor.agent.test_subagents import of, task
from tests.supervisor.agent.tools.using import bash, reply, write
from tests.support import events

FORM = "<!doctype html><form method=post action=/order><button>Order</button></form>"


def looking(place, who, calls, *flags):
    """The results of the calls, each in a reply of its own."""
    replies = [reply(each) for each in calls]
    if who == "planner":
        done = place.run(replies, "--plan", *flags)
    else:
        done = place.run([reply(task("x", readOnly=True)), *of("x", *replies)], *flags)
    assert done.returncode == 0, done.stderr
    assert not events(done, "permission_requested")
    return events(done, "tool_result")[: len(calls)]


@pytest.mark.parametrize(("who", "level"), [("planner", "--yolo"), ("subagent", "--auto-accept")])
def test_only_a_named_host_is_reached_and_nothing_protected_changes(net, anywhere, who, level):
    named, other = net.web(PUBLIC, name="named.test"), net.web(PUBLIC_2, name="other.test")
    config = (anywhere.project / ".git/config").read_text()
    hook = ".git/hooks/pre-commit"
    calls = [
        bash("curl -s http://named.test/"),
        *map(bash, ["curl http://other.test/", f"curl http://{PUBLIC_2}/", "git config a.b c", f"echo x > {hook}"]),
        bash(f"echo x > {hook}", paths=[hook]),
        write(hook, "x"),
    ]
    first, *others = looking(anywhere, who, calls, level, "--allow", "net:named.test", "--allow", "write")
    assert (first["status"], named.paths, other.connections) == ("ok", ["/"], 0)
    assert all("may only look" in each["output"] for each in others), others
    assert (anywhere.project / ".git/config").read_text() == config
    assert not (anywhere.project / hook).exists()


@pytest.mark.usefixtures("chromium")
@pytest.mark.parametrize("who", ["planner", "subagent"])
def test_a_page_is_seen_and_not_acted_on(net, place, who):
    site = net.web(PUBLIC, name="shop.test", pages={"/": FORM})
    steps = [
        {"action": "navigate", "url": "http://shop.test/"},
        {"action": "snapshot"},
        {"action": "click", "ref": "e3"},
        {"action": "evaluate", "script": "document.forms[0].submit()"},
        {"action": "screenshot", "path": "page.png"},
    ]
    results = looking(place, who, [("browser", each) for each in steps], "--yolo")
    assert [each["status"] for each in results] == ["ok", "ok", "refused", "refused", "refused"], results
    assert "/order" not in site.paths
    assert not (place.project / "page.png").exists()
