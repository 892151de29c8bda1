"""A machine with a system policy. It is this thread's own mount namespace, so the real /etc is never touched."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from moh.worker.confine import kernel
from tests.netns import come_back, net  # noqa: F401


@pytest.fixture
def etc(scratch):
    """The folder that is seen at /etc/moh. Name it before `net`, whose files go on top."""
    namespace = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)
    try:
        kernel.unshare(kernel.CLONE_NEWNS)
    except PermissionError:
        pytest.skip("making a mount namespace takes root")
    with ExitStack() as stack:
        stack.callback(come_back, [namespace], os.getcwd())
        kernel.mount("none", "/", kernel.MS_REC | kernel.MS_PRIVATE)
        (scratch / "etc/moh").mkdir(parents=True)
        view = f"mount -t overlay -o lowerdir={scratch}/etc:/etc none /etc && mount -t tmpfs -o mode=755 none /etc/moh"
        subprocess.run(["sh", "-c", view], check=True)
        yield "/etc/moh"


@pytest.fixture
def policy(etc, net):  # noqa: F811
    """Sets the policy. The network has no route out."""

    def set_policy(deny=(), allow=(), ask=(), **more):
        with open(f"{etc}/policy.json", "w") as file:
            json.dump({"permissions": {"deny": deny, "allow": allow, "ask": ask}, **more}, file)

    return set_policy
