import subprocess
import sys

# The substitution ends during the first pause, however long that takes on a busy machine.
PROGRAM = """
import os, time, prctl
from moh.worker.process.shell import WaitingShell
from moh.worker.protocol.steps import RunShell

def pause(seconds):
    os.write(line, b"late\\n")
    os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)

stdin, line = os.pipe()
time.sleep = pause
prctl.set_child_subreaper(1)
shell = WaitingShell("/bin/bash", (stdin, 1, 2), lambda: None)
print(shell.run(RunShell("exec 5<&0; : > >(head -1 <&5)")).lingering)
"""


def test_what_ends_just_after_its_shell_is_not_left_running():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=60) == "late\nFalse\n"
