"""Runs the screen and the engine together, and takes both down in order.

prompt_toolkit needs asyncio and the engine needs trio, so trio runs as a guest of asyncio's loop. It is all one
thread: either side may call the other's plain functions, and nothing needs a lock.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable

import trio

from moh.supervisor.clients.interface.screen import Screen

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_ENDING = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP)


def show(screen: Screen, work: Callable[[], Awaitable[None]], stop: Callable[[], None]) -> int:
    """Shows the screen until `work` ends, which `stop` must bring about. Returns the exit code."""
    return asyncio.run(_together(screen, work, stop))


async def _together(screen: Screen, work: Callable[[], Awaitable[None]], stop: Callable[[], None]) -> int:
    loop = asyncio.get_running_loop()
    code = 0

    def signalled(number: int) -> None:
        nonlocal code
        if screen.borrower and number in _FROM_KEYS:
            return  # The key was meant for the program that has the terminal.
        code = 130
        stop()

    for number in _ENDING:
        loop.add_signal_handler(number, signalled, number)
    shown = loop.create_task(screen.run())
    ended = loop.create_future()
    trio.lowlevel.start_guest_run(
        work,
        run_sync_soon_threadsafe=loop.call_soon_threadsafe,
        run_sync_soon_not_threadsafe=loop.call_soon,
        done_callback=ended.set_result,
        host_uses_signal_set_wakeup_fd=True,
    )
    await asyncio.wait([shown, ended], return_when=asyncio.FIRST_COMPLETED)
    stop()
    outcome = await ended
    if borrower := screen.borrower:
        borrower.cancel()
        await asyncio.wait([borrower])
    if not shown.done() and not screen.app.is_done:
        screen.app.exit()
    try:
        await shown
    except (EOFError, OSError):
        code = 130  # The terminal has gone, and what was left to write to it must go somewhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    outcome.unwrap()
    return code
