"""The words of the rule to offer for a command: narrow enough to say yes to, and wide enough to help.

No word that could be a secret is ever offered. A program that destroys, runs code or sends data
is offered only with its arguments. A rule that was offered covers only further arguments that are plain.
"""

import re

from moh.policy.commands import program_of
from moh.policy.credentials import TOKEN_STARTS, has_random_run
from moh.policy.shell import arguments, programs
from moh.policy.shell.programs import Argv
from moh.policy.shell.script import UNKNOWN, Command

_MAX_WORDS = 12


def _one_of(names: str) -> str:
    return "|".join(names.split())


# These patterns are left for `re` to compile on first use, since most starts suggest nothing.
# Programs whose name says what they do, as long as their arguments are plain.
_BY_NAME = _one_of(
    """\\[ basename cat cmp column comm cut date df diff dirname du echo eslint false file grep head id jest jq ls
    mkdir mypy nl od prettier printf ps pwd pyright pytest readlink realpath rg seq sha256sum sleep sort stat tail
    test touch tr tree true tsc uname uniq vitest wc which whoami"""
)
_INTERPRETERS = _one_of(
    """python[0-9.]* pypy[0-9.]* ipython node nodejs deno bun tsx ts-node ruby irb perl php lua luajit Rscript julia
    java tclsh [gm]?awk pwsh psql mysql sqlite3"""
)
_DESTRUCTIVE = _one_of(
    """rm rmdir unlink shred mv cp dd ln install tee truncate chmod chown chgrp kill pkill killall mkfs.* find sed
    tar unzip patch rsync scp ssh curl wget nc su"""
)
# Matched against a command's first words, each followed by a space.
_DESTRUCTIVE_SUBCOMMANDS = (
    r"(?:git (?:push|reset|clean|checkout|restore|branch|tag|config|rebase|remote|worktree|submodule|reflog|bisect"
    r"|filter-branch|update-ref|gc)|(?:docker|podman)(?: compose)? (?:run|exec)|kubectl exec|gh api"
    r"|\S+(?: \S+)? (?:delete|destroy|drop|clear|prune|purge|rm|rmi|remove|uninstall|publish|apply|deploy|kill)) "
)
# First words that say little without the next one.
_NEEDS_ANOTHER = (
    r"(?:npm|pnpm|yarn|bun) (?:run|run-script|exec|dlx|x)|(?:uv|go) (?:pip|tool|mod)|git stash"
    r"|(?:docker|podman) (?:compose|container|image|volume|network|system)|(?:gh|aws|az|gcloud) \S+"
)
_RUNS_NEXT_WORDS = r"(?:uv|poetry|pipenv|pdm|hatch|conda) run|bundle exec|npx|uvx|bunx|python[0-9.]* -m"
_NEVER_BARE = _one_of(
    "git npm pnpm yarn npx uvx bunx uv pip3? cargo go docker podman kubectl gh aws az gcloud helm terraform"
)
# Destructive programs that are often used just to look. These rules are safe only where `covers` limits them.
_GUARDED = (("find",), ("sed", "-n"))
_SUBCOMMAND = r"[a-z][\w:-]*"
# A value after a word or an option that commonly introduces a secret.
_INTRODUCES_SECRET = (
    r"(?i)(?:token|secret|pass(?:w(?:or)?d|phrase)?|key|auth|bearer|credentials?|login)[ =:]\S"
    r"| -p ?\S| -(?:u|-user) ?\S*:"
)
_SHOWABLE = r"(?:https?://)?[\w./~+,:%*-]{1,100}|--[\w-]+=[\w./-]{1,20}|\["
_TOKEN_START = rf"(?i)(?<![a-z])(?:{'|'.join(start[:-1] for start in TOKEN_STARTS)})[-_]"
_SHOWABLE_VARIABLE = r"(?:PYTHONPATH|NODE_PATH|[A-Z]+_ENV)=[\w./:-]{1,40}"


def suggest(command: Command, source: str, as_flag: bool = False) -> Argv | None:
    """`source` is the command as it is written. A rule given `as_flag` covers whatever follows its words."""
    words = command.words
    count = len(words) if programs.alters_shell(words) else _count(words[: _MAX_WORDS + 1], as_flag)
    if count and (arguments.is_restrained(words) or not (as_flag or _stays_plain(words, count))):
        count = 0 if _takes_words_from_input(words) else len(words)
    if not count or count > _MAX_WORDS or not all(re.fullmatch(_SHOWABLE_VARIABLE, each) for each in command.variables):
        return None
    chosen = words[:count]
    if not all(
        re.fullmatch(_SHOWABLE, word) and not (has_random_run(word) or re.search(_TOKEN_START, word)) for word in chosen
    ):
        return None
    if re.search(_INTRODUCES_SECRET, " ".join(chosen)):
        return None
    # A here-document may have supplied a word.
    first_line = source.partition("\n")[0]
    return command.variables + chosen if "<<" not in source or all(word in first_line for word in chosen) else None


def covers(seen: Argv, words: Argv) -> bool:
    """Whether a yes to the rule `seen` is also a yes to this command, which starts with those words."""
    return words == seen or _stays_plain(words, len(seen))


def only_looks(words: Argv) -> bool:
    """As far as the words tell."""
    at = 0
    while at < _MAX_WORDS and (start := _start_of_inner(words[at:])) and words[at + start :]:
        at += start
    return arguments.only_looks(words[at:])


def _stays_plain(words: Argv, seen: int) -> bool:
    start = _start_of_inner(words)
    if start and words[start:]:
        from_input = (UNKNOWN,) if program_of(words[0]) == "xargs" else ()
        return start < seen and _stays_plain(words[start:] + from_input, seen - start)
    if seen == len(words):
        return True
    # A yes to `rm old.log` is not a yes to `rm old.log -r src`.
    is_guarded = (program_of(words[0]), *words[1:seen]) in _GUARDED
    return (is_guarded or not _is_destructive(words[:seen])) and arguments.are_plain(words, seen)


def _takes_words_from_input(words: Argv) -> bool:
    return any(program_of(word) == "xargs" for word in words)


def _is_destructive(words: Argv) -> bool:
    """Whether more arguments after these could do much more harm."""
    program = program_of(words[0])
    # After an option, any word may be the subcommand.
    starts = range(1, len(words)) if "".join(words[1:2]).startswith("-") else (1,)
    return bool(
        re.fullmatch(_DESTRUCTIVE, program)
        or any(re.match(_DESTRUCTIVE_SUBCOMMANDS, " ".join((program, *words[at : at + 2], ""))) for at in starts)
        or any(_is_destructive(inner) for inner in programs.wrapped(words))
    )


def _count(words: Argv, as_flag: bool) -> int:
    """How many of the first words make the rule. 0 if no rule of them would be narrow."""
    program = program_of(words[0])
    if (start := _start_of_inner(words)) is not None:
        count = _count(words[start:], as_flag) if words[start:] and not words[start].startswith("-") else 0
        return start + count if count else 0
    if re.fullmatch(_BY_NAME, program):
        return 1
    for guarded in () if as_flag else _GUARDED:
        if (program, *words[1 : len(guarded)]) == guarded and arguments.are_plain(words, len(guarded)):
            return len(guarded)
    if program == "sed" and not as_flag:
        return 0  # The same script is hardly ever run twice.
    has_operand = any(not word.startswith("-") for word in words[1:])
    if _is_destructive(words) or program in ("cd", "command"):
        return len(words) if has_operand else 0
    if re.fullmatch(_INTERPRETERS, program) or program in programs.SHELLS or program in programs.WRAPPERS:
        # After an option the next word may be code, and with no script the code comes from the input.
        names_script = has_operand and not words[1].startswith("-")
        return len(words) if names_script or words[1:] in (("--version",), ("-V",)) else 0
    count = 2
    if re.fullmatch(_NEEDS_ANOTHER, " ".join((program, *words[1:2]))):
        count = 3
    if len(words) < count:
        return 0 if re.fullmatch(_NEVER_BARE, program) and words != ("git", "stash") else len(words)
    return count if all(re.fullmatch(_SUBCOMMAND, word) for word in words[1:count]) else len(words)


def _start_of_inner(words: Argv) -> int | None:
    """Where the command that this one runs begins, if it takes up the rest of the words."""
    for start in (1, 2):
        if re.fullmatch(_RUNS_NEXT_WORDS, " ".join((program_of(words[0]), *words[1:start]))):
            return start
    inner = next(programs.wrapped(words), None)
    return len(words) - len(inner) if inner and len(inner) < len(words) and words[-len(inner) :] == inner else None
