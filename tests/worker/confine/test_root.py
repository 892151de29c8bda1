import os

from moh.worker.confine.root import _unshared


def test_a_file_that_goes_during_the_look_leaves_no_other_unhidden(scratch):
    for number in range(5):
        (scratch / str(number)).touch(0o600)
    first, second, *rest = (entry.path for entry in os.scandir(scratch))
    found = _unshared(str(scratch))
    assert next(found) == first
    os.unlink(second)
    assert list(found) == rest
