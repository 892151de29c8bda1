"""Here the setting is only shown to moh, in a view of its own. `scripts/kernels` tries the real one."""

import os
import subprocess

import pytest

from tests.support import Machine, Place


@pytest.mark.skipif(os.geteuid(), reason="mounts over the setting")
@pytest.mark.parametrize(("scope", "fix"), [(1, None), (2, "sysctl --system"), (3, "restart")])
def test_a_scope_that_keeps_the_broker_out_is_named_with_its_fix(scratch, scope, fix):
    place = Place(scratch, Machine(4321, "docker"))
    view = f"mount -t tmpfs none /proc/sys/kernel; mkdir $_/yama; echo {scope} >$_/ptrace_scope"
    argv = ["unshare", "--mount", "bash", "-ec", f'{view}; exec "$@"', "-", *place.argv("exec", "--allow=bash", "true")]
    done = subprocess.run(argv, cwd=place.project, env=place.env, capture_output=True, text=True, input="", timeout=60)
    if fix:
        assert done.returncode == 1 and f"ptrace_scope is {scope}" in done.stderr and fix in done.stderr
    else:
        assert done.returncode == 0, done.stderr
