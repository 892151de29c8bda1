"""Work that goes inside, outside and inside again gives what the same work gives when all of it is done outside."""

import os
from urllib.parse import quote

import pytest

from tests.supervisor.secrets.hosts import VALUE
from tests.support import Place
from tests.tools import indexes
from tests.tools.scenarios import SCENARIOS

TOOLS = os.environ.get("MOH_TOOLS")
pytestmark = pytest.mark.skipif(not TOOLS, reason="run by scripts/tools")
_all_outside = {}  # By scenario. It is the same for each mechanism.


def results(place, scenario, trust, sides):
    """For each time: what the work printed, and the project's names, two levels deep."""
    place.env |= trust | {"SSH_AUTH_SOCK": f"{place.home}/agent", "MAVEN_OPTS": "-XX:TieredStopAtLevel=1"}
    place.env["PATH"] = ":".join([*(f"{TOOLS}/{folder}" for folder in scenario.path), place.env["PATH"]])
    if scenario.socket:
        place.configure(sandbox={"sockets": [f"{place.home}/{scenario.socket}"]})
    found = []
    try:
        done = place.powerless(f"set -e; MOH_TOOLS={TOOLS} TOKEN={VALUE} ESCAPED={quote(VALUE, '')}\n{scenario.setup}")
        assert done.returncode == 0, f"set-up: {done.stdout}{done.stderr}"
        for number, side in enumerate(sides, 1):
            work = f"set -e; N={number}\n{scenario.work}"
            done = place.exec(work, timeout=300) if side == "inside" else place.powerless(work)
            assert done.returncode == 0, f"time {number}, {side}: {done.stdout}{done.stderr}"
            names = place.host("find . -maxdepth 2 -not -path './.git/*' | sort")
            found.append((done.stdout.replace(str(place.root), ""), names.split()))
    finally:
        place.powerless(scenario.cleanup)
    return found


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_side_goes_on_from_the_other(net, as_user, name):
    scenario, trust = SCENARIOS[name], indexes.serve(net, as_user)
    if name not in _all_outside:
        (twin := as_user.root / "twin").mkdir()
        _all_outside[name] = results(Place(twin, as_user.machine), scenario, trust, ["outside"] * 3)
    assert _all_outside[name][-1][0].endswith(scenario.prints)
    assert results(as_user, scenario, trust, ["inside", "outside", "inside"]) == _all_outside[name]
