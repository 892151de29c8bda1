"""Addresses are only classified here. Nothing is dialled."""

import pytest

from moh.policy.actions import Browse, Connect, Publish
from moh.policy.rules import Origin
from moh.policy.verdicts import Level
from tests.policy.judging import decide, judge, rules


@pytest.mark.parametrize(
    ("host", "named"),
    [
        *((host, "127.0.0.1") for host in ("2130706433", "0177.0.0.1", "0x7F.1", "127.1.", "0", "[::ffff:7f00:1]")),
        *((host, "10.0.0.1") for host in ("[64:ff9b::a00:1]", "[2002:a00:1::]", "012.0.1")),
        *((host, host) for host in ("localhost", "a.localhost", "[::1]", "[fd00::1]", "[fe80::1]", "[64:ff9b:1::1]")),
        *((host, host) for host in ("100.64.0.1", "172.31.0.1", "192.0.2.1", "224.0.0.1", "169.254.169.254")),
        ("LOCALHOST.", "localhost"),
        ("[::]", "[::1]"),
    ],
)
def test_a_private_address_is_refused_however_it_is_spelled(host, named):
    verdict = judge(f"fetch:http://{host}/", ["net", "fetch", "net:0.0.0.0/0", "net:*"], level=Level.YOLO)
    assert (verdict.decision, verdict.remedies) == ("deny", (f"net:{named}:80",))
    assert verdict.remedies[0] in verdict.reason


@pytest.mark.parametrize("host", ["8.8.8.8", "172.32.0.1", "[2606:4700::1]", "[::ffff:8.8.8.8]", "localhost.example"])
def test_a_public_address_is_allowed(host):
    assert decide(f"net:{host}:443") == "allow"


@pytest.mark.parametrize(
    "url",
    [
        *("file:///etc/passwd", "chrome://version", "about:config", "javascript:a", "view-source:https://a.example"),
        *("https://a.example@b.example/", "https://a.example\\.b.example/", "https://a.example/b\\c", "https:///a"),
        *("https:a.example", "https://%61.example/", "https://a.example/%2e%2e/b", "https://a.exa\tmple/"),
        *("https://ａ.example/", "http://１２７.0.0.1/", "http://1.2.3.4.5/", "http://a.09/", "http://a.example:0/"),
        *("http://a.example:+80/", "http://[fe80::1%25eth0]/", "http://::1/", "http://a..example/"),
    ],
)
def test_a_url_that_programs_read_differently_is_refused(url):
    for action in (f"fetch:{url}", f"browser:navigate {url}"):
        verdict = judge(action, ["fetch", "browser", "net:private"], level=Level.YOLO)
        assert (verdict.decision, verdict.source) == ("deny", "limit")


@pytest.mark.parametrize(
    "url",
    [
        *("HTTPS://Bücher.Example.:443/admin", "https://xn--bcher-kva.example/a/../admin/b?c"),
        *("https://bücher.example/%61dmin/", "https://bücher.example//admin", "http://bücher.example/admin"),
        "https://bücher.example/a%2F..%2Fadmin",
    ],
)
def test_a_page_deny_sees_through_spelling(url):
    assert decide(f"fetch:{url}", deny=["fetch:https://bücher.example/admin/**"]) == "deny"


def test_a_page_allow_is_exact():
    allowed = ["https://a.example/docs", "https://a.example:443/docs/b/c?d#e"]
    others = [
        "http://a.example/docs",
        "https://a.example:8/docs",
        "https://b.a.example/docs",
        "https://a.example/docs2",
    ]
    others += ["https://a.example/docs/../b", "https://a.example/docs/..%2Fb", "https://a.example/b?/docs/"]
    found = [
        url
        for url in allowed + others
        if decide(f"fetch:{url}", ["fetch:https://a.example/docs/**"], ask=["fetch"]) == "allow"
    ]
    assert found == allowed


def test_looking_is_free_and_acting_asks_for_the_origin():
    assert decide("browser:snapshot https://a.example/") == decide("browser:navigate about:blank") == "allow"
    verdict = judge("browser:type https://a.example:8443/b?c", level=Level.AUTO_ACCEPT)
    assert (verdict.decision, verdict.remedies) == ("ask", ("browser:https://a.example:8443/**",))
    assert decide("browser:type https://a.example/", ["browser:click https://a.example/**"]) == "ask"
    assert decide("browser:click https://a.example/", ["browser:https://a.example/**"], ["browser:click"]) == "deny"
    assert decide("browser:click https://a.example/", ["browser:click https://a.example"], ["browser:click"]) == "allow"
    assert decide("browser:click https://a.example/", level=Level.YOLO) == "allow"
    assert decide(Browse("teleport", "https://a.example/"), ["browser"]) == "deny"


def test_net_rules_apply_to_pages():
    denied = judge("fetch:https://a.example/", ["fetch"], ["net"])
    assert (denied.decision, denied.rule, denied.remedies) == ("deny", "net", ("net:a.example:443",))
    asked = judge("browser:click http://a.example/", ask=["net"])
    assert (asked.decision, asked.remedies) == ("ask", ("net:a.example:80", "browser:http://a.example/**"))
    assert judge("fetch:https://a.example/", deny=["net:a.example:443"]).remedies == ()
    assert judge("fetch:https://a.example/", deny=["fetch"]).remedies == ()


def test_only_loopback_can_be_the_conversations_own_server():
    assert decide("fetch:http://localhost:3000/", own_server=True) == "allow"
    assert decide("browser:click http://localhost:3000/", own_server=True) == "ask"
    assert decide("fetch:http://10.0.0.1:3000/", own_server=True) == "deny"


@pytest.mark.parametrize(
    ("address", "opening", "not_opening"),
    [
        ("10.0.0.1", ["db.corp.example", "private", "10.0.0.0/8", "10.0.0.1:5432"], ["*.corp.example", "localhost"]),
        ("::ffff:10.0.0.1", ["10.0.0.1", "::ffff:10.0.0.0/104"], ["10.0.0.1:80", "::/0"]),
        ("::1", ["localhost", "localhost:5432", "private", "[::1]:5432"], ["127.0.0.1"]),
        ("0.0.0.0", ["localhost", "127.0.0.1"], ["10.0.0.0/8"]),
        ("169.254.169.254", ["169.254.169.254"], ["db.corp.example", "private", "169.254.0.0/16"]),
        ("fd00:ec2::254", ["[fd00:ec2::254]"], ["private", "fd00::/8"]),
    ],
)
def test_what_opens_the_private_address_behind_a_name(address, opening, not_opening):
    action = Connect("DB.corp.example.", 5432, address)
    assert [host for host in opening + not_opening if decide(action, [f"net:{host}"]) == "allow"] == opening
    untrusted = rules("allow", *(f"net:{host}" for host in opening), origin=Origin.UNTRUSTED_PROJECT)
    assert decide(action, more=untrusted) == "deny"
    assert len(judge(action).remedies) == 1


@pytest.mark.parametrize(
    ("allow", "deny", "expected"),
    [
        ("10.1.0.0/16", "10.0.0.0/8", "allow"),
        ("10.1.2.3", "private", "allow"),
        ("a.example:443", "a.example", "allow"),
        ("a.example", "*:443", "deny"),
        ("a.example", "10.0.0.0/8", "deny"),
        ("private", "10.0.0.0/8", "deny"),
    ],
)
def test_only_hosts_inside_a_deny_beat_it(allow, deny, expected):
    assert decide(Connect("a.example", 443, "10.1.2.3"), [f"net:{allow}"], [f"net:{deny}"]) == expected


def test_a_look_up_passes_if_some_port_would():
    assert decide("net:a.example", ["net:a.example:443"], ["net"]) == "allow"
    assert decide("net:a.example", deny=["net:a.example:443"]) == "allow"
    assert decide("net:b.example", ["net:a.example:443", "net:10.0.0.0/8"], ["net"]) == "deny"
    assert decide("net:a.example", ["net:a.example:443"], ["net:a.example:443"], ["net"]) == "ask"
    assert decide("net:a.example", ask=["net"], level=Level.YOLO) == "allow"


def test_publishing_a_port():
    asked = judge(Publish(3000), ["net", "net:localhost:80"], level=Level.AUTO_ACCEPT)
    assert (asked.decision, asked.remedies) == ("ask", ("net:localhost:3000",))
    assert decide(Publish(3000), ["net:localhost"]) == decide(Publish(3000), level=Level.YOLO) == "allow"
    assert decide(Publish(3000), deny=["net:localhost:3000"], level=Level.YOLO) == "deny"


def test_an_always_for_a_name_does_not_follow_it_to_a_private_address():
    always = rules("allow", "net:a.example:443", origin=Origin.CONVERSATION)
    assert judge(Connect("a.example", 443, "10.0.0.1"), more=always).decision == "deny"
    assert judge(Connect("a.example", 443, "10.0.0.1"), ["net:a.example:443"]).decision == "allow"


def test_only_an_allow_list_suggests_adding_a_host():
    assert judge("net:a.example:80", deny=["net"]).remedies == ("net:a.example:80",)
    assert judge("net:a.example:80", deny=["net:a.example"]).remedies == ()


def test_pages_denied_to_fetch_are_denied_to_the_browser():
    assert decide("browser:navigate https://a.example/b", ["browser"], ["fetch:https://a.example/**"]) == "deny"
    assert decide("browser:navigate https://a.example/b", deny=["fetch"]) == "allow"


def test_a_refusal_says_when_the_rule_that_opts_in_only_waits_for_trust():
    def reason(rule):
        return judge(
            Connect("wiki.corp", 80, "10.0.0.1"), more=rules("allow", rule, origin=Origin.UNTRUSTED_PROJECT)
        ).reason

    assert "waits for `moh trust`" in reason("net:wiki.corp")
    assert reason("net:*.corp").endswith("the rule `net:wiki.corp:80` opts in")
