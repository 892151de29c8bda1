"""Finding `$TMPDIR`. The gate knows it by its path on the host, but a jail with namespaces has it at /tmp."""

import os
from typing import TypeVar

from msgspec.structs import replace

from moh.policy.fence import Fence, Zone, within
from moh.worker.protocol.steps import FileRequest
from moh.worker.steps.failure import StepFailure

Q = TypeVar("Q", bound=FileRequest)


def as_mounted(request: Q, fence: Fence) -> Q:
    if not within(request.path, fence.private_tmp):
        return request
    path = os.environ["TMPDIR"] + request.path.removeprefix(fence.private_tmp)
    if fence.zone(path) is not Zone.SCRATCH:  # A project in /tmp is mounted there too, and was not judged.
        raise StepFailure(f"{path} is not scratch space. Name it without $TMPDIR")
    return replace(request, path=path)
