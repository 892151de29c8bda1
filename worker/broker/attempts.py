"""Making a call wait while the gate, and perhaps the person, judges what it attempts."""

from collections.abc import Callable

from msgspec.structs import replace

from moh.worker.broker.syscall import Wait
from moh.worker.broker.uplink import Uplink
from moh.worker.protocol.control import Attempt

UNSENT = 0  # An attempt's id, until it is sent.


def wait_for_gate(uplink: Uplink, attempt: Attempt, answered: Callable[[bool], object] | None = None) -> Wait:
    """Raise the result. `answered` hears whether the attempt is allowed, and the call is then handled afresh."""
    subject = attempt.subject.encode(errors="backslashreplace").decode()  # A name need not be UTF-8.

    def until_answered() -> None:
        permit = uplink.request(lambda number: replace(attempt, id=number, subject=subject))
        if answered:
            answered(permit.allowed)

    return Wait(until_answered)
