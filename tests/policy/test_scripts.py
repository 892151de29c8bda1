import pytest

from moh.policy.actions import Browse
from moh.policy.fence import Fence
from moh.policy.judge import Policy
from moh.policy.rules import Effect, Origin, parse_rule
from moh.policy.verdicts import Level

SITE = "allow browser:http://a.test/**"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([SITE], "allow"),
        (["allow browser:http://a.test/app/**"], "ask"),
        (["allow browser:click"], "ask"),
        ([SITE, "deny browser"], "allow"),
        ([SITE, "deny browser:upload", "deny fetch", "deny browser:http://b.test/**"], "allow"),
        ([SITE, "ask browser:http://a.test/admin/**"], "ask"),
        ([SITE, "deny browser:http://a.test/admin/**"], "deny"),
        ([SITE, "deny fetch:http://a.test/admin/**"], "deny"),
        ([SITE, "deny browser:click"], "deny"),
        (["allow browser:evaluate http://a.test/**", "deny browser:click"], "allow"),
    ],
)
def test_a_script_is_judged_by_its_whole_site(rules, expected):
    pairs = (rule.split(" ", 1) for rule in rules)
    parsed = [parse_rule(text, Effect(effect), "test", Origin.USER) for effect, text in pairs]
    policy = Policy(parsed, next(iter(Level)), Fence("/project", "/home", "/private"))
    assert policy.judge(Browse("evaluate", "http://a.test/app/"), {}).decision == expected
