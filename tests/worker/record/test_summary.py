import socket

from moh.worker.broker.uplink import Uplink
from moh.worker.protocol.control import BlockReport
from moh.worker.protocol.frames import MAX_FRAME
from tests.support import call, events


def test_a_step_that_changes_many_long_paths_is_reported(place):
    """In JSON each of these bytes takes six, so the whole list would not fit a frame."""
    script = r"""n=$(printf '\1%.0s' {1..250}); for _ in {1..14}; do mkdir $n; cd $n; done; touch {1..1700}"""
    done = place.run([call("bash", command=script)], "--allow", "bash")
    assert done.returncode == 0, done.stderr[-1000:]
    (report,) = (event for event in events(done) if "more" in event)
    assert report["more"] and len(report["files"]) + report["more"] == 1700


def test_a_report_that_fits_no_frame_ends_the_link():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.settimeout(10)
        Uplink(ours).post(BlockReport(None, "x" * MAX_FRAME, ""))
        assert theirs.recv(1) == b""
