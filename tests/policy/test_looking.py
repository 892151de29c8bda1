import pytest

from moh.policy.looking import Looking, narrowed
from moh.policy.verdicts import Decision, Verdict


@pytest.mark.parametrize("looking", Looking)
def test_a_kind_of_action_that_is_not_known_to_only_look_is_refused(looking):
    allowed = Verdict(Decision.ALLOW, None, "default", "a rule allows it")
    assert narrowed(allowed, object(), (), looking).decision is Decision.DENY
