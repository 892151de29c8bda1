"""Keys that every text field shares, and the ones that a terminal makes hard to tell apart."""

import sys
import termios
from collections.abc import Callable

from prompt_toolkit.filters import FilterOrBool
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

# Enter with shift, alt or ctrl, as CSI u and as xterm's modifyOtherKeys. moh asks for neither: a terminal that was
# left in such a mode by a killed program no longer has a working ctrl+c.
ANSI_SEQUENCES.update(
    {form.format(modifiers): Keys.Enter for form in ("\x1b[13;{}u", "\x1b[27;{};13~") for modifiers in range(2, 9)}
)


def bind(keys: KeyBindings, names: str, action: Callable[[], object], when: FilterOrBool = True) -> None:
    """Binds each of the keys in `names`, which are separated by spaces."""

    def handle(event: KeyPressEvent) -> None:
        action()

    for name in names.split():
        keys.add(name, filter=when)(handle)


def bind_enter(keys: KeyBindings, submit: Callable[[], None], when: FilterOrBool = True) -> None:
    """Enter submits. With alt or shift, or after a backslash, it starts a new line, as does ctrl+j."""

    @keys.add("escape", "enter", filter=when)
    @keys.add("c-j", filter=when)
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("enter", filter=when)
    def enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if event.data != "\r":
            buffer.insert_text("\n")
        elif buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            submit()


def is_backspace(event: KeyPressEvent) -> bool:
    """prompt_toolkit has one name for Backspace and ctrl+h. They differ unless the terminal erases with ^H."""
    return event.data != "\b" or termios.tcgetattr(sys.stdin)[6][termios.VERASE] == b"\b"
