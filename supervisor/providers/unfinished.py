"""Replies with no call that look complete and are not: the model said nothing, or wrote its call as text.

Such text is only recognised, never run. To take an answer for a call costs one more reply; the reverse ends the turn
with its work undone.
"""

import re
from collections.abc import Iterable
from typing import Literal

from moh.supervisor.providers.bodies import NOTHING

# What is left in the text when a server does not parse a model's calls. A sentence may mention a marker, so one counts
# only where it starts a line or something like a call follows it.
_MARKER = (
    r"(<function=[\w.-]+>?|<(\w{1,20}:)?invoke name=\S+?>|\[TOOL_(CALLS|REQUEST)\]"
    r"|<[|\uff5c](python_tag|tool.calls?|DSML)[^>\s]{0,40}>?|\bto=functions\.\w+)"
)
_MARKUP = (
    r"<(\w{1,20}:)?(tool_calls?|tool_use|tool_code|function_calls?|toolcall)>\s*([{\[<(]|\w+\s*[{(<\n]|$)",
    r"</(\w{1,20}:)?(tool_calls?|tool_use|function_calls?)>\s*$",
    rf"^ *{_MARKER}|{_MARKER}(\s*[{{\[<]|\s*[\w.]+[{{\[(<]|(?<=[>\]])\w| (json|code)\b|\s*\Z)",
)
# Where markup has the tool's name.
_NAMED = r"""(name["']?\s*[:=>]\s*["']?|function=|functions\.|_call>\s*|_CALLS\]\s*)TOOL\b"""
# Forms that an answer could also have, unless they name one of the tools.
_NAMING = (
    r'"(name|tool|tool_name|function)"\s*:\s*"TOOL"\s*,\s*"(arguments|parameters|args|input)"\s*:',
    r'"(arguments|parameters)"\s*:\s*\{.{0,2000}\}\s*,\s*"name"\s*:\s*"TOOL"',
    r"\A\[?(functions\.)?TOOL\(\w+=.*\)\]?\Z",
    r"^\[TOOL\(\w+=",
    r"^<TOOL>\s*[<{]",
    r"^Action: *TOOL\s+Action Input:",
    r"\bdefault_api[.:]TOOL[({]",
)
# What the prose around a block says of it.
_EXAMPLE = (
    r"\b(examples?|samples?|fixtures?|formats?|shape|syntax|schema|templates?|payloads?|pars(er|es|ed)|such as"
    r"|looks? like|writes|emits|sends|returns|expects|accepts|contains|shows|added|wrote|fixed|updated)\b"
)
_INTENT = (
    r"\b(let me(?! know if)|let.s|I.ll|I will|I.m going to|I need to|please run|one moment)\b"
    r"|(^|\. )(running|calling|executing|checking|reading|waiting)\b"
)
_THINKING = r"\A(\s*<(think|thinking|thought|reasoning)>.*?(</\2>|\Z))+"
_LOOKED_AT = 200_000  # Characters.


def why_unfinished(text: str, tools: Iterable[str]) -> Literal["empty", "bad_call"] | None:
    said = without_thinking(text.strip())[:_LOOKED_AT].strip()
    if said in ("", NOTHING):
        return "empty"
    name = f"({'|'.join(map(re.escape, tools))})"
    parts = said.split("```")
    prose = re.sub(r"`[^`\n]+`", "", "\n".join(parts[::2]))
    if _has(_MARKUP + _NAMING, prose, name):
        return "bad_call"
    blocks = parts[1::2]
    if re.search(_EXAMPLE, prose, re.IGNORECASE) and not re.search(_INTENT, prose, re.IGNORECASE | re.MULTILINE):
        ends_in_block = len(parts) % 2 == 0 or not parts[-1]
        blocks = blocks[-1:] if ends_in_block else []  # Code that a reply goes on to talk about is an example.
    return "bad_call" if any(_is_call(block, name) for block in blocks) else None


def _has(forms: Iterable[str], text: str, name: str) -> bool:
    pattern = re.sub("TOOL(?!_)", lambda _: name, "|".join(forms))
    return re.search(pattern, text, re.MULTILINE | re.DOTALL) is not None


def _is_call(block: str, name: str) -> bool:
    """Markup in a block of code is a call only if it names one of the tools."""
    if block.startswith(("tool_code", "tool_call")) or _has(_NAMING, block, name):
        return True
    return _has(_MARKUP, block, name) and _has([_NAMED], block, name)


def without_thinking(text: str) -> str:
    """Some servers leave a model's reasoning at the start of its text."""
    text = re.sub(_THINKING, "", text, flags=re.DOTALL)
    return "" if text.endswith("</think>") else text  # Some templates write the opening tag themselves.
