"""The system policy's allows: exceptions to its own denies, which grant nothing."""

from itertools import product

import pytest

from moh.policy.actions import Connect, Publish
from moh.policy.rules import Origin
from moh.policy.verdicts import Level
from tests.policy.judging import decide, judge, rules

POLICY = "/etc/moh/policy.json"
# A deny, its exception, an action that the exception leaves open, and one that stays denied.
LISTS = [
    ("net", "net:index.test", "net:index.test:443", "net:other.test:443"),
    ("net", "net:index.test:443", "fetch:https://index.test/a", "fetch:http://index.test/a"),
    ("net", "net:*.corp.test", "browser:click https://a.corp.test/", "browser:navigate https://corp.test/"),
    ("net:private", "net:10.1.0.0/16", "net:10.1.2.3:80", "net:10.2.2.3:80"),
    ("fetch", "fetch:https://a.test/docs/**", "fetch:https://a.test/docs/b", "fetch:https://a.test/b"),
    ("browser", "browser:https://a.test/docs/**", "browser:read https://a.test/docs/b", "browser:evaluate https://a.test/docs/b"),
    ("bash", "bash:git status", "bash:git status -s", "bash:git stash"),
    ("bash", "bash:make", "bash:cd src && make > out.txt", "bash:make $(curl a)"),
    ("bash", "bash:make", "bash:make; make all", "bash:f() { curl a; }; make"),
    ("bash", "bash:make", "bash:make test", "bash:PATH=. make"),
    ("bash:npm", "bash:npm test", "bash:npm test", "bash:npm publish"),
    ("read", "read:src/**", "read:src/app.py", "read:src/out"),
    ("read:/data/**", "read:/data/open/**", "read:/data/open/a", "read:/data/a"),
    ("read:*.pem", "read:tests/ca.pem", "read:tests/ca.pem", "read:tests/key.pem"),
    ("write", "write:src/**", "write:src/new.py", "edit:docs/guide.md"),
    ("write", "edit:docs/**", "edit:docs/guide.md", "write:docs/new.md"),
    ("mcp", "mcp:docs", "mcp:docs/search", "mcp:mail/send"),
    ("mcp:git", "mcp:git/log", "mcp:git/log", "mcp:git/push"),
]  # fmt: skip


def system(deny, *exceptions, ask=()):
    texts = {"deny": [deny], "except": exceptions, "ask": ask}
    return [rule for effect in texts for rule in rules(effect, *texts[effect], origin=Origin.SYSTEM, source=POLICY)]


@pytest.mark.parametrize(("deny", "exception", "opened", "closed"), LISTS)
def test_what_an_exception_leaves_open_is_judged_as_with_no_policy(deny, exception, opened, closed):
    tool = deny.partition(":")[0]
    own = [[], [tool], [exception]]
    for allow, denied, ask, level in product(own, own, own, Level):
        theirs = {"allow": allow, "deny": denied, "ask": ask, "level": level}
        held, free = judge(opened, more=system(deny, exception), **theirs), judge(opened, **theirs)
        assert (held.decision, held.grants) == (free.decision, free.grants), theirs
        assert held.source != POLICY


@pytest.mark.parametrize(("deny", "exception", "opened", "closed"), LISTS)
def test_no_allow_or_level_opens_the_rest_and_none_is_advised(deny, exception, opened, closed):
    allows = ["inspect", deny, exception, *([] if set("$(") & set(closed) else [closed])]
    for origin, level in product(set(Origin) - {Origin.SYSTEM}, Level):
        verdict = judge(closed, more=system(deny, exception) + rules("allow", *allows, origin=origin), level=level)
        assert (verdict.decision, verdict.rule, verdict.source) == ("deny", deny, POLICY)
        assert not verdict.remedies and not verdict.advice


def test_an_exception_opens_no_private_address():
    policy, action = system("net", "net:index.test"), Connect("index.test", 443, "10.0.0.1")
    refused = judge(action, more=policy)
    assert (refused.decision, refused.advice) == ("deny", ("net:index.test:443",))
    assert decide(action, allow=refused.advice, more=policy) == "allow"


def test_an_exception_counts_for_a_port_opened_to_the_browser():
    policy = system("net:localhost", "net:localhost:3000")
    assert [decide(Publish(port), more=policy) for port in (3000, 3001)] == ["ask", "deny"]


def test_an_exception_lifts_no_ask_and_no_narrower_deny():
    policy = system("bash", "bash:git", "bash:git push origin", ask=["bash:git push"]) + system("bash:git clean")
    commands = ("git log", "git push origin", "git clean -f")
    assert [decide(f"bash:{each}", allow=["bash"], more=policy) for each in commands] == ["allow", "ask", "deny"]


def test_choosing_the_project_moves_no_exception_into_a_denied_folder():
    policy = system("read", "read:src/**") + system("read:/srv/**")
    assert judge("read:src/app.py", more=policy).rule == "read:/srv/**"
