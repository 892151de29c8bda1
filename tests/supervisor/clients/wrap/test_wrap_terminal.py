"""`moh wrap` on a real terminal."""

import os
import re
import select
import signal
import termios
import tty
from contextlib import ExitStack, closing

import pytest

from tests.supervisor.clients.interface.terminal import ALTERNATE_SCREEN, Terminal, ctrl, paste

SHELL = ("env", "PS1=inside> ", "bash", "--norc")
KEY = "sk-ant-Zq81mPw04LxT7vBn52Ks"


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda place, argv, **options: stack.enter_context(closing(Terminal(place, argv, **options)))


def wrap(place, *words, flags=()):
    return place.argv("wrap", *flags, "--", *words)


def unread(terminal):
    """What the person's shell would read next."""
    tty.setraw(terminal.slave, termios.TCSANOW)
    return os.read(terminal.slave, 4096) if select.select([terminal.slave], [], [], 0.2)[0] else b""


def test_a_shell_has_job_control_and_follows_the_size(anywhere, start):
    terminal = start(anywhere, wrap(anywhere, *SHELL), env={"COLORTERM": "truecolor"})
    terminal.see("inside>")
    terminal.say('echo "$TERM $COLORTERM ${EDITOR-unset} $(stty size </dev/tty)"; test -c "$(tty)" && echo has$?')
    terminal.see("xterm-256color truecolor unset 24 80\nhas0")
    terminal.say("sh -c 'echo began$?; exec sed s/x/y/'")
    terminal.see("began0")
    terminal.send(ctrl("z"))
    terminal.see("Stopped")
    terminal.resize(100, 30)
    terminal.say("until [ \"$(stty size)\" = '30 100' ]; do :; done; echo resized$?; fg")
    terminal.see("resized0\nsh -c")
    terminal.say("xxx")
    terminal.see("yxx")
    terminal.send(ctrl("c"))
    terminal.until(lambda: terminal.text.rstrip().endswith("inside>"))
    terminal.say("exit $(($? - 123))")
    assert terminal.ended() == 7


def test_ctrl_z_goes_back_to_the_persons_shell(anywhere, start):
    script = anywhere.write("go", "exec " + " ".join(wrap(anywhere, "sh", "-c", "'echo began; exec sed s/x/y/'")))
    terminal = start(anywhere, ["env", "PS1=outside> ", "bash", "--norc"])
    terminal.say(f"sh {script}")
    terminal.see("began")
    terminal.send(ctrl("z"))
    terminal.see("Stopped")
    terminal.say("echo $((6 * 7)); fg")
    terminal.see("42\nsh ")
    terminal.until(lambda: not termios.tcgetattr(terminal.slave)[3] & termios.ISIG)
    terminal.say("xxx")
    terminal.see("yxx")


def test_a_large_paste_arrives_whole(place, start):
    text = paste("é line\r" * 20_000)
    script = f"stty raw -echo; printf '\\e[?2004hready'; head -c {len(text.encode())} > pasted"
    terminal = start(place, wrap(place, "bash", "-c", script))
    terminal.see("ready")
    with open(terminal.master, "wb", closefd=False) as keyboard:
        keyboard.write(text.encode())
    assert terminal.ended() == 0
    assert (place.project / "pasted").read_bytes() == text.encode()


FULL_SCREEN = """
import curses, os
def main(screen):
    screen.timeout(50)  # curses misses a change of size that comes just before it waits for a key.
    curses.curs_set(0), curses.mousemask(curses.ALL_MOUSE_EVENTS), curses.init_pair(1, curses.COLOR_RED, 0)
    while True:
        screen.addstr(5, 10, "%d by %d" % screen.getmaxyx(), curses.color_pair(1))
        if screen.getch() == ord("k"):
            os.kill(os.getpid(), 9)
curses.wrapper(main)
"""


@pytest.mark.parametrize("killed", ["program", "moh"])
def test_a_full_screen_program_leaves_the_terminal_as_it_was(place, start, killed):
    terminal = start(place, wrap(place, "python3", "-c", FULL_SCREEN))
    terminal.see("24 by 80")
    assert terminal.screen.has_mode(ALTERNATE_SCREEN) and terminal.screen.has_mode(1000)
    assert terminal.cell("24 by").fg == "red"
    terminal.resize(90, 20)
    terminal.see("20 by 90")
    if killed == "program":
        terminal.send("k")
    else:
        terminal.process.send_signal(signal.SIGTERM)
    assert terminal.ended() == {"program": 137, "moh": 130}[killed]
    assert not terminal.screen.has_mode(1000)


def test_a_late_answer_does_not_reach_the_persons_shell(place, start):
    terminal = start(place, wrap(place, "bash", "-c", r"printf '\e[5n\e[6n\e[c'; kill -9 $$"))
    answers = []
    terminal.screen.write_process_input = answers.append
    terminal.until(lambda: len(answers) == 4)
    for answer in answers:
        terminal.idle(0.1)
        terminal.send(answer)
    assert terminal.ended() == 137
    assert unread(terminal) == b""


def test_nothing_inside_has_the_persons_terminal(anywhere, start):
    script = """
import fcntl, os, termios
print("own", {os.fstat(fd)[1:3] for fd in range(256) if os.isatty(fd)}, end=".")
try:
    fcntl.ioctl(0, termios.TIOCSTI, b"x")
except PermissionError:
    print("refused \\x1b]52;c;?\\x07\\x1b[21t")
"""
    terminal = start(anywhere, wrap(anywhere, "python3", "-c", script))
    assert terminal.ended() == 0
    assert "own {(" in terminal.text and "refused" in terminal.text
    assert str(os.fstat(terminal.slave)[1:3]) not in terminal.text
    assert b"]52" not in terminal.raw and b"[21t" not in terminal.raw


def test_refusals_wait_for_the_end_and_keys_are_hidden(place, start):
    place.write("private", "hidden"), place.write("notes", KEY)
    script = "cat private notes 2>/dev/null; echo; echo waiting; read"
    argv = wrap(place, "bash", "-c", script, flags=["--deny=read:private"])
    terminal = start(place, argv, env={"ANTHROPIC_API_KEY": KEY})
    terminal.see("waiting")
    terminal.until(lambda: terminal.events("blocked"))
    terminal.idle(0.1)
    assert terminal.text.split() == ["[redacted]", "waiting"]
    terminal.say("")
    assert terminal.ended() == 0
    assert "moh: ✕ blocked reading" in terminal.text


def test_stderr_can_go_elsewhere(place, start):
    argv = ["sh", "-c", '"$@" 2>../errors', "-", *wrap(place, "sh", "-c", "test -t 1 && echo out; echo error >&2")]
    terminal = start(place, argv)
    assert terminal.ended() == 0
    assert terminal.text.strip() == "out"
    assert (place.root / "errors").read_text().startswith("error\n")


@pytest.mark.parametrize(("words", "code", "said"), [(["nowhere"], 127, "No such file"), (["rm", "x"], 126, "bash:rm")])
def test_a_program_that_cannot_start(place, start, words, code, said):
    terminal = start(place, wrap(place, *words, flags=["--deny=bash:rm"]), columns=300)
    assert terminal.ended() == code
    assert said in terminal.text


def test_the_program_is_judged_by_its_own_words(place, start):
    terminal = start(place, wrap(place, "rm", "x", flags=["--deny=bash:rm"]), columns=300)
    assert terminal.ended() == 126
    assert "denied bash · rm x ·" in terminal.text and "leader.py" not in terminal.text


@pytest.mark.parametrize(
    "drawn", [r"prompt> \e7\nleft over from a menu that is longer than a line of moh's\e8", r"prompt>\n"]
)
def test_the_closing_list_starts_on_a_clean_line(place, start, drawn):
    terminal = start(place, wrap(place, "printf", drawn), columns=100)
    assert terminal.ended() == 0
    assert re.fullmatch(r"prompt>\nmoh: last hash \w+\n*", terminal.text)
