"""Making a file under the caller's umask, which must not hold for the broker's own files, such as undo's."""

import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from moh.worker.broker.syscall import Syscall

P = ParamSpec("P")
T = TypeVar("T")


def with_umask(call: Syscall, make: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    call.adopt_umask()
    try:
        return make(*arguments, **options)
    finally:
        os.umask(0o077)
