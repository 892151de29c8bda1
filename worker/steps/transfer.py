"""Whole files as bytes, on their way to and from the browser's jail. No link on the way is followed."""

from moh.worker.protocol import MAX_TRANSFER, Bytes, ReadBytes, Text, WriteBytes
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.files import open_file, replace_file


def read(request: ReadBytes) -> Bytes:
    with open_file(request.path) as file:
        content = file.read(MAX_TRANSFER + 1)
    if len(content) > MAX_TRANSFER:
        raise StepFailure(f"the file is over {MAX_TRANSFER >> 20} MB, which is the most that the browser uploads")
    return Bytes(content)


def write(request: WriteBytes) -> Text:
    replace_file(request.path, request.content)
    return Text(f"Wrote {len(request.content)} bytes to {request.path}")
