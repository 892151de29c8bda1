"""The worker's entry point. Each process in this tree gives up powers before it starts the next.

    reaper           outside the jail; cleans up after the broker, however that ends
      broker         the jail's first process; unprivileged; makes the system calls that the filter pauses
        spawner      under the filter and a narrower Landlock domain; starts the runners
          finder     only where reads are paused; starts ripgrep under a filter that pauses nothing
          runner     does one step at a time, and adopts every process that the step starts
            bash     in a Landlock domain of its own, inside the runner's

This is the only place that chooses a mechanism, and the only one where the steps meet the code that confines them.
"""

import gc
import os
import socket
from functools import partial
from typing import NoReturn

from msgspec import json
from msgspec.structs import replace

from moh.worker.broker import start
from moh.worker.confine import root
from moh.worker.confine.support import missing, probe
from moh.worker.launcher import CONTROL_FD
from moh.worker.mechanisms.host import HostMechanism
from moh.worker.mechanisms.namespaces import NamespaceMechanism
from moh.worker.process import reaper, scratch
from moh.worker.protocol import frames
from moh.worker.protocol.control import Unfit
from moh.worker.protocol.plan import Guarantee, Plan
from moh.worker.steps import dispatch as steps


def main() -> NoReturn:
    gc.freeze()  # Keeps what was imported shared between the forks.
    highest = max(map(int, os.listdir("/proc/self/fd")))  # An inherited one can lie above the limit on open files.
    os.closerange(CONTROL_FD + 1, highest + 1)
    control = socket.socket(fileno=CONTROL_FD)
    control.set_inheritable(False)
    support, secrets = probe(), root.secrets_in("/etc")  # Done now, while the supervisor is still planning.
    try:
        plan, to_join = frames.receive(control, json.Decoder(Plan))
    except (EOFError, ConnectionError):
        os._exit(0)
    if not plan.fenced:
        secrets += root.secrets_in("/dev")
    if plan.max_landlock_abi is not None:
        support = replace(support, landlock_abi=min(support.landlock_abi, plan.max_landlock_abi))

    mechanism = NamespaceMechanism(*to_join) if support.namespaces else HostMechanism()
    gaps = missing(support, mechanism.rests_on_broker)
    dispensable = plan.waived | {Guarantee.INSPECT}  # Without that one, the gate runs no command under `inspect`.
    if unwaived := {name: why for name, why in gaps.items() if name not in dispensable}:
        frames.send(control, Unfit(unwaived))
    else:
        plan = replace(plan, hidden=plan.hidden + secrets)
        mechanism.prepare()
        reaper.run(control, partial(start.run, control, plan, support, mechanism, frozenset(gaps), steps))
    scratch.remove_if_abandoned(plan.fence.private_tmp)
    os._exit(0)
