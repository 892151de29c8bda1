"""`moh doctor` runs each guarantee's probes against the real kernel. They must notice a missing mechanism."""

import json
from pathlib import Path

import pytest

from moh.worker.protocol.plan import Guarantee
from tests.support import Machine, Place, call, events


def failing(done):
    assert done.stdout, done.stderr
    return {each["guarantee"] for each in json.loads(done.stdout)["guarantees"] if each["gotThrough"]}


@pytest.mark.more_machines
def test_every_guarantee_holds(anywhere):
    done = anywhere.moh("doctor", "--json")
    report = json.loads(done.stdout)
    assert [each["guarantee"] for each in report["guarantees"] if each["holds"]] == list(Guarantee), report
    assert report["mechanism"] == ("namespaces" if anywhere.namespaces else "landlock")
    assert anywhere.machine.abi in (None, report["landlockAbi"])
    assert done.returncode == 0


@pytest.mark.parametrize("guarantee", Guarantee)
@pytest.mark.slow
def test_its_probes_fail_when_its_mechanism_is_removed(scratch, guarantee):
    # Without namespaces there is only the one wall to take down.
    place = Place(scratch, Machine(refuse=None if guarantee == "unprivileged" else "docker"))
    done = place.altered(guarantee, "doctor", "--json")
    assert guarantee in failing(done)
    assert done.returncode == 1


def test_a_missing_guarantee_stops_moh_until_it_is_waived_by_name(scratch):
    place = Place(scratch, Machine(refuse="listener"))
    stopped = place.exec("touch ran")
    assert stopped.returncode == 1
    assert "path-deny" in stopped.stderr and "networkingMode=nat" in stopped.stderr
    assert not (place.project / "ran").exists()
    table = place.moh("doctor")
    assert table.returncode == 1 and "✕ path-deny" in table.stdout and "✓ fence" in table.stdout

    waived = ["command-deny", "keys", "network", "path-deny", "protected"]
    place.configure(sandbox={"waive": waived[1:]})
    assert place.exec("true").returncode == 1
    place.configure(sandbox={"waive": waived})
    done = place.run([call("bash", command=f"touch ran; touch {place.outside}/file")], "--allow", "bash")
    assert events(done, "session_start")[0]["sandbox"]["waived"] == [*waived, "secrets"]
    assert "without the guarantees" in done.stderr
    assert (place.project / "ran").exists() and not any(place.outside.iterdir())


def test_a_waiver_takes_nothing_away_where_the_guarantee_can_be_given(place):
    place.configure(sandbox={"waive": ["protected"]})
    assert place.exec("git config a.b c").returncode != 0


def test_a_kernel_without_landlock_is_refused(place):
    done = place.exec("touch ran", env=place.env | {"MOH_LANDLOCK_ABI": "0", "TMPDIR": str(place.outside)})
    assert done.returncode == 1 and "lsm=" in done.stderr
    assert not Path(place.project, "ran").exists()
    assert not any(place.outside.iterdir())
