"""The real `moh` on a real pseudo-terminal, with pyte as the screen."""

import fcntl
import json
import os
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import psutil
import pyte

ENTER, ESC, TAB, BACKSPACE, SHIFT_TAB = "\r", "\x1b", "\t", "\x7f", "\x1b[Z"
UP, DOWN, RIGHT, END, F1 = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[F", "\x1bOP"
ALTERNATE_SCREEN, BRACKETED_PASTE = 1049, 2004

pyte.graphics.TEXT[2] = "+blink"  # pyte's cells cannot be dim, and nothing here blinks.


def ctrl(letter):
    return chr(ord(letter) & 0x1F)


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


class Screen(pyte.Screen):
    """Adds what pyte lacks: scrollback as text, the alternate screen, and a way to reply."""

    def __init__(self, columns, lines, reply):
        super().__init__(columns, lines)
        self.scrollback, self.write_process_input, self.behind = [], reply, None

    def row(self, number):
        line = self.buffer[number]
        return "".join(line[x].data for x in range(max(line, default=-1) + 1)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()

    def set_mode(self, *modes, **options):
        if ALTERNATE_SCREEN in modes:
            self.behind = (dict(self.buffer), self.cursor.x, self.cursor.y)
            self.buffer.clear()
        super().set_mode(*modes, **options)

    def reset_mode(self, *modes, **options):
        if ALTERNATE_SCREEN in modes:
            self.buffer.clear()
            rows, self.cursor.x, self.cursor.y = self.behind
            self.buffer.update(rows)
        super().reset_mode(*modes, **options)

    def has_mode(self, private):
        return private << 5 in self.mode


class Terminal:
    def __init__(self, place, argv, columns=80, lines=24, env=None):
        self.place, self.raw = place, b""
        self.master, self.slave = self.descriptors = list(os.openpty())
        self.screen = Screen(columns, lines, self.send)
        self.stream = pyte.ByteStream(self.screen)
        self.resize(columns, lines)
        self.modes_before = termios.tcgetattr(self.slave)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv], cwd=place.project, env=place.env | {"TERM": "xterm-256color"} | (env or {}),
            stdin=self.slave, stdout=self.slave, stderr=self.slave,
        )  # fmt: skip

    def close(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        while self.descriptors:
            os.close(self.descriptors.pop())

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def send(self, keys):
        os.write(self.master, keys.encode())

    def pump(self, seconds):
        """Takes in what the program writes within this time. Returns whether there was anything."""
        if not select.select([self.master], [], [], seconds)[0]:
            return False
        while True:
            data = os.read(self.master, 1 << 16)
            self.raw += data
            self.stream.feed(data)
            in_frame = self.screen.has_mode(2026)
            if not select.select([self.master], [], [], 1 if in_frame else 0)[0]:
                return True

    def idle(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.pump(left)

    @property
    def rows(self):
        return [self.screen.row(number) for number in range(self.screen.lines)]

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def everything(self):
        return "\n".join([*self.screen.scrollback, *self.rows])

    @property
    def status(self):
        return self.rows[-1]

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, f"waited in vain at this screen:\n{self.everything}"
            self.pump(0.05)

    def see(self, text):
        self.until(lambda: text in self.text)

    def is_at_rest(self):
        """Whether the program has drawn all that it has. Silence alone may mean that it is waiting for a CPU."""
        return self._is_asleep() and not self.pump(0.05) and self._is_asleep() and not self.pump(0)

    def _is_asleep(self):
        with suppress(psutil.NoSuchProcess):
            threads = psutil.Process(self.process.pid).threads()
            return all(psutil.Process(thread.id).status() == psutil.STATUS_SLEEPING for thread in threads)
        return False

    def settle(self):
        self.until(self.is_at_rest)

    def cell(self, text, occurrence=-1):
        """The first cell of this text, by default where it last occurs on the screen."""
        row, line = [(row, line) for row, line in enumerate(self.rows) if text in line][occurrence]
        return self.screen.buffer[row][line.index(text)]

    def is_dim(self, text):
        return self.cell(text).blink

    def say(self, text):
        self.send(text + ENTER)

    def asked(self, text=""):
        """Waits for a prompt that shows this text and is taking keys."""
        self.until(lambda: "[n]" in self.text and text in self.prompt and self.cell("[n]").reverse)

    @property
    def prompt(self):
        return "\n".join(row[2:] for row in self.rows if row.startswith("┃"))

    def answer(self, key, to=""):
        self.asked(to)
        answers = len(self.answers())
        self.send(key)
        self.until(lambda: len(self.answers()) > answers)
        self.settle()

    def events(self, *kinds):
        logs = (self.place.moh_home / "state" / "conversations").rglob("*.jsonl")
        with suppress(FileNotFoundError):  # A log moves when its first message comes.
            events = [json.loads(line) for log in logs for line in log.read_bytes().split(b"\n")[:-1]]
            return sorted((event for event in events if event["type"] in kinds), key=lambda event: event["ts"])
        return self.events(*kinds)

    def answers(self):
        return self.events("permission_granted", "permission_denied")

    def finished(self, turns=1):
        self.until(lambda: len(self.events("done", "error", "cancelled")) >= turns)
        self.until(lambda: self.is_at_rest() and "esc interrupts" not in self.text and not self.prompt)

    def ended(self):
        """Waits for the exit code, and checks that the terminal is as it was."""
        self.until(lambda: self.process.poll() is not None)
        self.pump(0)
        assert termios.tcgetattr(self.slave) == self.modes_before
        assert not self.screen.cursor.hidden
        assert not any(map(self.screen.has_mode, (ALTERNATE_SCREEN, BRACKETED_PASTE, 2026)))
        assert pyte.modes.DECAWM in self.screen.mode
        return self.process.returncode
