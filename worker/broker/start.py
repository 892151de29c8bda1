"""The broker's start: it enters the jail, gives up its powers, forks the spawner, and then serves."""

import gc
import os
import resource
import signal
import socket
import sys
from functools import partial

import prctl

from moh.worker.broker.control import ControlLoop
from moh.worker.broker.dispatch import SyscallDispatcher
from moh.worker.broker.files.sought import SoughtNames
from moh.worker.broker.mechanism import Mechanism
from moh.worker.broker.network.expose import Exposures
from moh.worker.broker.threads import HostThreads, background
from moh.worker.broker.turns import Store, Turns
from moh.worker.broker.uplink import Uplink
from moh.worker.confine import landlock, privileges
from moh.worker.confine.support import Support
from moh.worker.process import processes
from moh.worker.process.limits import Watchdog
from moh.worker.process.runner import Steps
from moh.worker.process.spawner import Spawner
from moh.worker.protocol import frames
from moh.worker.protocol.control import Ready
from moh.worker.protocol.plan import Guarantee, Plan

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # The record keeps several for each changed file, and none is garbage.


def run(
    control: socket.socket,
    plan: Plan,
    support: Support,
    mechanism: Mechanism,
    waived: frozenset[Guarantee],
    steps: Steps,
) -> None:
    prctl.set_child_subreaper(1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It raises, so that the jail is still cleaned up.
    prctl.set_pdeathsig(signal.SIGTERM)
    sys.dont_write_bytecode = True
    host, store, sought = HostThreads(), Store(plan), SoughtNames(plan)
    interior = mechanism.enter(plan, support)
    restrictions = interior.restrictions
    privileges.drop(keep_ptrace=support.broker_needs_ptrace)
    # The inner domains are made first: once the broker has entered its own, it cannot open all that they name.
    spawner = Spawner(plan, support, restrictions, steps)
    landlock.enter(landlock.for_broker(restrictions, support, store.folder))
    can_signal_all = processes.signals_stay_inside()
    spawner.fork()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sought.watch()

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uplink = Uplink(control)
    turns = Turns(plan, store, uplink, spawner.runners, sought)
    dispatcher = SyscallDispatcher(plan, support, interior, uplink, host, spawner.runners, turns)
    for listener in spawner.wait_until_confined():
        background(partial(dispatcher.serve, listener))
    frames.send(control, Ready(bool(interior.namespaces), support.landlock_abi, waived), interior.namespaces)
    for fd in interior.namespaces:
        os.close(fd)

    guard, exposures = dispatcher.guard, Exposures(uplink, host)
    watchdog = Watchdog(plan.limits, lambda: [*restrictions.scratch, *guard.shared.tops])
    loop = ControlLoop(control, uplink, spawner, watchdog, exposures, interior.network, dispatcher, turns)
    try:
        loop.serve(can_signal_all)
    finally:
        processes.end_all(can_signal_all)
        dispatcher.close()
        turns.close(loop.runners)
    control.shutdown(socket.SHUT_RDWR)  # Tells the supervisor that nothing is left running.
