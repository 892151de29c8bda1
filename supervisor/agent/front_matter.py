"""The YAML at the top of a SKILL.md. People write it by hand, so what is not quite YAML is read too."""

import re

from moh.supervisor.agent.guidance import LeftOut

LONGEST = 16_000  # Characters.
DEEPEST = 8
_BLOCK = re.compile(r"---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n[ \t].*)*)", re.MULTILINE)


def front_matter(text: str) -> tuple[dict[str, str], str]:
    """Its fields that are text, each on one line, and the Markdown after it. Raises LeftOut."""
    if not (block := _BLOCK.match(text)):
        return {}, text
    if len(block[1]) > LONGEST:
        raise LeftOut(f"its front matter is over {LONGEST:,} characters")
    fields = _as_yaml(block[1])
    if not isinstance(fields, dict):  # As with `description: Use when: ...`.
        fields = {key: value.strip().lstrip(">|").strip("\"'") for key, value in _FIELD.findall(block[1])}
    texts = {key.lower(): " ".join(value.split()) for key, value in fields.items() if isinstance(value, str)}
    return texts, text[block.end() :]


def _as_yaml(text: str) -> object:
    import yaml  # Late: it takes 20 ms, and most projects have no skill.

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # These build only texts, lists and mappings.
    try:
        depth = 0
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > DEEPEST:
                raise LeftOut(f"its front matter is nested more than {DEEPEST} deep")
        return yaml.load(text, loader)
    except (yaml.YAMLError, UnicodeError):
        return None
