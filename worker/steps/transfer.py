"""Whole files as bytes, on their way to and from the browser's jail. No link on the way is followed."""

from moh.worker.protocol.steps import MAX_TRANSFER, Bytes, Changed, ReadBytes, Stale, WriteBytes
from moh.worker.steps import changing
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.replacing import open_file


def read(request: ReadBytes) -> Bytes:
    with open_file(request.path) as file:
        content = file.read(MAX_TRANSFER + 1)
    if len(content) > MAX_TRANSFER:
        raise StepFailure(f"the file is over {MAX_TRANSFER >> 20} MB, which is the most that the browser uploads")
    return Bytes(content)


def write(request: WriteBytes) -> Changed | Stale:
    return changing.write(request.path, request.content, None, request.model_version)
