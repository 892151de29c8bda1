"""From a request to the step that does it. Those with libraries that are slow to import load on first use."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from moh.worker.process.runner import StepContext
from moh.worker.protocol.steps import (
    ChangeFile,
    Failed,
    FetchPage,
    FileRequest,
    ReadBytes,
    ReadFile,
    RunShell,
    Search,
    StartBrowser,
    StartServer,
    StepReply,
    StepRequest,
    WriteBytes,
)
from moh.worker.steps import changing, reading, ripgrep, search, transfer
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.scratch import as_mounted

start_ripgrep = ripgrep.start


@contextmanager
def _collector_paused() -> Iterator[None]:
    """What an import makes is there to stay, and looking for garbage in it takes a sixth of its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def perform(context: StepContext, request: StepRequest) -> StepReply | None:
    try:
        if isinstance(request, FileRequest):
            request = as_mounted(request, context.plan.fence)
        match request:
            case RunShell():
                return context.shell.run(request)
            case ReadFile():
                return reading.read(request)
            case ChangeFile():
                return changing.change(request)
            case Search():
                return search.search(request, context.plan, context.finder)
            case ReadBytes():
                return transfer.read(request)
            case WriteBytes():
                return transfer.write(request)
            case FetchPage():
                from moh.worker.steps.fetch import fetch

                return fetch(request.url)
            case StartBrowser():
                with _collector_paused():
                    from moh.worker.steps.browser.serve import serve

                serve(context.channel, request.chromium)
                return None
            case StartServer():
                with _collector_paused():
                    from moh.worker.steps.mcp.serve import serve as serve_mcp

                serve_mcp(context.channel, request)
                return None
            case _:
                return Failed("this runner has no browser or server")
    except StepFailure as failure:
        return Failed(str(failure))
    except OSError as error:
        why = error.strerror or str(error)
        return Failed(f"{request.path}: {why}" if isinstance(request, FileRequest) else why)
