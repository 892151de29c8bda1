"""Which of a wrapped program's escape sequences reach the person's terminal. Nothing here does I/O.

Guarantees: only text and whole sequences from the lists below pass. They draw, set a mode that `undoing` takes back,
or ask a question whose answer holds no text of the program's or the person's.
Does not: keep the program from drawing anything that it likes, such as a copy of the shell's prompt.
"""

import re
from codecs import getincrementaldecoder

_LONGEST = 4096  # Of a sequence that is kept until its end comes.
_STRING = r"\x1b[\]PX^_][^\x07\x1b]*+"
_CELLS = r"\[[0-9;:]*+[@A-GHIJKLMPSTXZ`abdefm]"  # Colours, moving and erasing: most of what programs send.
_CONTROL = re.compile(
    rf"(?=[\x00-\x1f\x7f-\x9f])(?!\x1b{_CELLS})"  # Those pass as text does, which is several times faster.
    rf"(?:(?P<unfinished>(?:{_STRING}\x1b?|\x1b\[[ -?]*+|\x1b[ -/]*+)\Z)"
    rf"|{_STRING}(?:\x07|\x1b\\)?|\x1b\[[ -?]*+[@-~]?|\x1b[ -/]*+[0-~]?"
    r"|[\x00-\x06\x10-\x1f\x7f-\x9f])"  # All but the bell, those that move the cursor, and the two shifts.
)
_TEXT, _END = r"[^\x00-\x1f\x7f-\x9f]*", r"(?:\x07|\x1b\\)"
_DRAWING = re.compile(
    r"\x1b(?:\[[su]|[78DEM]|[()][0B]"
    rf"|\]8;[\w=:-]*;(?:https?://{_TEXT})?{_END}|\]133;[A-D]{_END})"
)
# The cursor's place, the terminal's kind, version, size and colours, and which modes it has.
_QUESTION = re.compile(
    rf"\x1b(?:\[(?:[56]n|\?6n|\?996n|>?0?c|>0?q|1[468]t|\?u|\?[0-9]+\$p)|\](?:1[012]|4;[0-9]+);\?{_END})"
)
_STATUS_QUESTION, STATUS_ANSWER = "\x1b[5n", b"\x1b[0n"

_MODES = re.compile(r"\x1b\[(\??)([0-9;]+)([hl])")
_SCREENS = ("?47", "?1047", "?1049")
_USUALLY_ON = ("?7", "?25")  # Wrapping lines, and showing the cursor.
# The terminal then tells of the mouse, the focus, its theme and its size.
_REPORTING = ("?1000", "?1002", "?1003", "?1004", "?1006", "?1007", "?1015", "?1016", "?2031", "?2048")
# Inserting, cursor keys, blinking, marking a paste, whole frames and graphemes.
_USUALLY_OFF = ("4", "?1", "?12", "?2004", "?2026", "?2027", *_REPORTING)
# Other settings, each with what takes it back.
_SETTINGS = {
    re.compile(r"\x1b\[(?:[<>][0-9]*|=[0-9;]*)u"): "\x1b[<99u\x1b[=0u",  # kitty's keyboard protocol.
    re.compile(r"\x1b\[>4(?:;[0-9]*)?m"): "\x1b[>4m",  # xterm's.
    re.compile(r"\x1b[=>]"): "\x1b>",  # The keypad.
    re.compile(r"\x1b\[[0-9]? q"): "\x1b[0 q",  # The cursor's shape.
    re.compile(r"\x1b\[[0-9;]*r"): "\x1b7\x1b[r\x1b8",  # The lines that scroll.
}
_TITLE = re.compile(rf"\x1b\][012];{_TEXT}{_END}")
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;0t", "\x1b[23;0t"
_PLAIN_TEXT = "\x1b[0m\x1b(B\x0f"
_END_LINK = "\x1b]8;;\x1b\\"


class EscapeFilter:
    def __init__(self) -> None:
        self._decoder = getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._modes: dict[str, bool] = {}
        self._settings: dict[str, str] = {}  # The latest of each kind, by what takes it back.
        self._has_title = self._has_link = self._may_be_answered = False
        self.status_questions = 0  # How many have passed.

    def feed(self, data: bytes) -> str:
        text, self._held = self._held + self._decoder.decode(data), ""
        return _CONTROL.sub(self._passed, text)

    def _passed(self, found: re.Match[str]) -> str:
        sequence = found[0]
        if found["unfinished"]:
            # The `!` keeps what was cut short off every list.
            self._held = sequence if len(sequence) <= _LONGEST else f"{sequence[:2]}!{sequence[-1]}"
            return ""
        if _DRAWING.fullmatch(sequence):
            self._has_link |= sequence.startswith("\x1b]8")
            return sequence
        if _QUESTION.fullmatch(sequence):
            self._may_be_answered = True
            if sequence == _STATUS_QUESTION:
                self.status_questions += 1
            return sequence
        if modes := _MODES.fullmatch(sequence):
            names = (modes[1] + number for number in modes[2].split(";"))
            known = {name: modes[3] == "h" for name in names if name in (*_SCREENS, *_USUALLY_ON, *_USUALLY_OFF)}
            self._modes |= known
            self._may_be_answered |= not known.keys().isdisjoint(_REPORTING)
            return _setting(known)
        if _TITLE.fullmatch(sequence):
            had_title, self._has_title = self._has_title, True
            return sequence if had_title else _SAVE_TITLE + sequence
        for pattern, undoing in _SETTINGS.items():
            if pattern.fullmatch(sequence):
                self._settings[undoing] = sequence
                return sequence
        return ""

    def _changed_modes(self) -> dict[str, bool]:
        return {name: is_on for name, is_on in self._modes.items() if is_on != (name in _USUALLY_ON)}

    def undoing(self) -> str:
        """What gives the terminal back as a shell expects it."""
        settings = "".join(self._settings)  # They are taken back twice, as each screen has its own.
        modes = _setting({name: not is_on for name, is_on in self._changed_modes().items()})
        link, title = _END_LINK if self._has_link else "", _RESTORE_TITLE if self._has_title else ""
        self._has_title = self._has_link = False
        undoing = settings + modes + settings + link + title + _PLAIN_TEXT
        if not self._may_be_answered:
            return undoing
        self.status_questions += 1  # A terminal answers in order, so no answer can follow the one to this.
        return undoing + _STATUS_QUESTION

    def redoing(self) -> str:
        """What gives it to the program again, after `undoing`."""
        return _setting(self._changed_modes()) + "".join(self._settings.values())


def _setting(modes: dict[str, bool]) -> str:
    return "".join(f"\x1b[{name}{'h' if is_on else 'l'}" for name, is_on in modes.items())
