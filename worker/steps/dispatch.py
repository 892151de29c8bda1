"""From a request to the step that does it. The web's steps load on first use, as their libraries are slow to import."""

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
    StepReply,
    StepRequest,
    WriteBytes,
)
from moh.worker.steps import changing, reading, ripgrep, search, transfer
from moh.worker.steps.failure import StepFailure
from moh.worker.steps.scratch import as_mounted

start_ripgrep = ripgrep.start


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
                from moh.worker.steps.browser.serve import serve

                serve(context.channel, request.chromium)
                return None
            case _:
                return Failed("this runner has no browser")
    except StepFailure as failure:
        return Failed(str(failure))
    except OSError as error:
        why = error.strerror or str(error)
        return Failed(f"{request.path}: {why}" if isinstance(request, FileRequest) else why)
