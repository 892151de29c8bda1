"""The verdict on shell text: each part is judged, and the strictest answer stands.

Under rules that name commands, an allow means that bash starts only those commands and writes only
files that a rule allows. Only the jail limits what an allowed program then does.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from moh.policy.actions import FileAccess, PathFact, ShellCommand
from moh.policy.commands import CommandRules, narrower, words_of
from moh.policy.fence import Fence, Zone
from moh.policy.files import FileJudge
from moh.policy.patterns import Words
from moh.policy.precedence import beaten, by_level, by_rule, quote, strictness, winner
from moh.policy.rules import INSPECT, Effect, Origin, Rule, spell_command
from moh.policy.shell import programs
from moh.policy.shell.findings import Cwds, Findings
from moh.policy.shell.script import MAX_BYTES, MAX_DEPTH, PLAIN, UNKNOWN, Command, Part, Redirect, TooComplex, Unclear
from moh.policy.shell.suggest import covers, only_looks, suggest
from moh.policy.verdicts import Decision, Level, Verdict

_MAX_REMEDIES = 12
_MAX_PLAIN_WORDS = 100


@lru_cache(maxsize=8)
def _analyse(text: str, cwd: str, home: str, tmp: str) -> tuple[Part, ...] | str:
    """The parts of the text, or the limit that it is past. `home` and `tmp` are $HOME and $TMPDIR."""
    if "\0" in text:
        return "it holds a NUL character, which no shell can be given"
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        return f"it is longer than {MAX_BYTES:,} bytes; write a script to a file and run that"
    findings = Findings(home, tmp, _read)
    try:
        _read(text, (cwd,), findings)
    except TooComplex as limit:
        return f"{limit}; split it, or write a script to a file and run that"
    return findings.finish()


def _read(text: str, cwds: Cwds, findings: Findings) -> None:
    words = text.split(" ", _MAX_PLAIN_WORDS)
    if all(map(PLAIN.fullmatch, words)):
        findings.command((0, len(text)), [(word, word) for word in words], cwds)
        return
    from moh.policy.shell.reader import read  # Late: the parser takes 14 ms to load, and plain words need none.

    read(text, cwds, findings)


class ShellJudge:
    def __init__(self, rules: Sequence[Rule], level: Level, fence: Fence, files: FileJudge) -> None:
        self._level, self._fence, self._files = level, fence, files
        self._commands = CommandRules(rules)
        # The system policy's deny of all commands. What its exceptions leave open is for the other rules to judge.
        self._closing = next(filter(_closes, self._commands.bare), None)
        self._bare = winner([rule for rule in self._commands.bare if not _closes(rule)], narrower)
        self._inspect = winner([rule for rule in rules if rule.tool == INSPECT and self._counts(rule)], narrower)
        effect = self._bare and self._bare.effect
        self._allows_unnamed = effect is Effect.ALLOW or (effect is not Effect.DENY and level is not Level.NORMAL)
        self._allows_any = self._allows_unnamed and not self._closing  # Then an unclear part needs no question.

    def _counts(self, inspect: Rule) -> bool:
        """As an allow it is narrower than plain `bash`, so it beats that rule's ask where any narrower allow would."""
        asks = (bare for bare in self._commands.bare if bare.effect is Effect.ASK)
        return inspect.effect.restricts or all(beaten(ask, [inspect], lambda *_: True) for ask in asks)

    def paths(self, action: ShellCommand) -> set[str]:
        parts = self._parts(action)
        paths: set[str] = set()
        for part in () if isinstance(parts, str) else parts:
            if isinstance(part, Redirect):
                paths.update(part.paths)
            elif isinstance(part, Command) and not self._allows_any:
                paths.update(part.moves_to)
        return paths

    def judge(self, action: ShellCommand, facts: Mapping[str, PathFact]) -> Verdict:
        verdict, inspect = self._judge_text(action, facts), self._inspect
        if verdict.under_inspect and inspect and inspect.effect is Effect.ALLOW:
            allowed = by_rule(inspect, f"{quote(action.text)} for as long as it only looks")
            return replace(allowed, under_inspect=True)
        return verdict

    def _judge_text(self, action: ShellCommand, facts: Mapping[str, PathFact]) -> Verdict:
        """The verdict without the rule `inspect`."""
        parts = self._parts(action)
        if isinstance(parts, str):
            return Verdict(Decision.DENY, None, "limit", f"the command is refused: {parts}")
        judged = [(part, verdict) for part in parts for verdict in self._part(part, action.text, facts)]
        if not any(isinstance(part, Command) for part, _ in judged):
            # The text holds no command, but a plain `bash` rule still applies to it.
            plain = Verdict(Decision.ALLOW, None, "default", f"{quote(action.text)} starts no program")
            # Under `inspect` if that is allowed: a job could put a link in a redirect's way after this verdict.
            plain = replace(plain, under_inspect=bool(self._inspect and self._inspect.effect is Effect.ALLOW))
            whole = self._unknown(quote(action.text), plain)
            judged.insert(0, (Unclear((0, len(action.text)), "all of it"), whole))
        strictest = max((verdict for _, verdict in judged), key=strictness)
        if strictest.decision is Decision.DENY:
            spans = (part.span for part, verdict in judged if verdict.decision is Decision.DENY)
            return replace(strictest, spans=tuple(dict.fromkeys(spans)))
        grants = tuple(dict.fromkeys(grant for _, verdict in judged for grant in verdict.grants))
        asked = [(part, verdict) for part, verdict in judged if verdict.decision is Decision.ASK]
        if not asked:
            return replace(strictest, grants=grants) if grants else strictest
        # The person must hear of a write past the fence, or else of a secret file, whatever else is asked.
        strictest = max((verdict for _, verdict in asked), key=lambda each: (bool(each.grants), each.secret_files))
        remedies = tuple(dict.fromkeys(remedy for _, verdict in asked for remedy in verdict.remedies))
        under_inspect = not grants and not (self._inspect and self._inspect.effect is not Effect.ALLOW)
        advice = _advice(action.text, parts, asked, under_inspect)
        return replace(
            strictest,
            remedies=remedies if len(remedies) <= _MAX_REMEDIES else (),
            advice=advice if len(advice) <= _MAX_REMEDIES else (),
            spans=tuple(dict.fromkeys(part.span for part, _ in asked)),
            grants=grants,
            under_inspect=under_inspect,
        )

    def _parts(self, action: ShellCommand) -> tuple[Part, ...] | str:
        text = action.text
        # Parsing could find nothing to refuse here: there is no deny, no redirect, and too little text to break a
        # limit. Many runs therefore never load the parser.
        trivial = len(text) <= MAX_DEPTH and not re.search("[<>\0]", text)
        if trivial and self._allows_any and not self._commands.programs:
            return ()
        home = self._fence.home if self._level is Level.YOLO else self._fence.private_home
        return _analyse(text, action.cwd, home, self._fence.private_tmp)

    def _part(self, part: Part, text: str, facts: Mapping[str, PathFact]) -> Iterator[Verdict]:
        source = _source(part, text)
        if isinstance(part, Command):
            if verdict := self._command(part, source, facts):
                yield verdict
        elif isinstance(part, Redirect):
            for path in part.paths[:1] if self._allows_any else part.paths:
                access = FileAccess(part.tool, path)
                verdict = self._files.judge(access, facts, redirect=True, covered=self._allows_unnamed)
                if verdict.decision is not Decision.ALLOW or verdict.grants:
                    yield replace(verdict, reason=f"{quote(source)}: {verdict.reason}")
        elif not self._allows_any:
            yield self._not_understood(source, part.why)

    def _command(self, command: Command, source: str, facts: Mapping[str, PathFact]) -> Verdict | None:
        words, subject = command.words, quote(source)
        denies = self._commands.denies(words)
        if command.wrapped:
            deny = winner(denies, narrower)
            return by_rule(deny, f"{quote(' '.join(words).replace(UNKNOWN, '…'))} in {subject}") if deny else None
        allows = [allow for allow in self._commands.allows(words) if _passes(allow, command)]
        rule = winner([*denies, *allows, *self._commands.bare], narrower)
        if rule and rule.effect is Effect.DENY:
            # A `cd` within the project is part of the command that follows, which a narrower allow may cover.
            return None if not denies and self._stays_inside(command, facts) else by_rule(rule, subject)
        if rule and rule.effect is Effect.ALLOW:
            unsure = not self._allows_any and self._may_turn_out_denied(words, allows)
            return self._not_understood(source, "whether a deny covers this") if unsure else by_rule(rule, subject)
        if not self._allows_any and self._stays_inside(command, facts):
            return None
        verdict = self._unnamed(subject, Verdict(Decision.ASK, None, "default", _why_not(command, subject)))
        if verdict.decision is Decision.ASK and (chosen := suggest(command, source)):
            return replace(verdict, remedies=(spell_command(chosen),))
        return verdict

    def _unknown(self, subject: str, default: Verdict) -> Verdict:
        """The verdict on something that no rule could name."""
        return by_rule(self._closing, subject) if self._closing else self._unnamed(subject, default)

    def _unnamed(self, subject: str, default: Verdict) -> Verdict:
        """The verdict on something that no allow or deny names."""
        if self._bare and (self._bare.effect is not Effect.ASK or not self._allows_unnamed):
            return by_rule(self._bare, subject)
        if self._allows_unnamed:
            return by_level(self._level, subject)
        return default

    def _not_understood(self, source: str, why: str) -> Verdict:
        reason = f"{quote(source)}: moh cannot be sure of {why}"
        verdict = self._unknown("it", Verdict(Decision.ASK, None, "default", "only plain `bash` allows it"))
        return replace(verdict, reason=f"{reason}, and {verdict.reason}")

    def _stays_inside(self, command: Command, facts: Mapping[str, PathFact]) -> bool:
        inside = (self._fence.zone(facts[path].resolved) is Zone.PROJECT for path in command.moves_to)
        return bool(command.moves_to) and not command.variables and all(inside)

    def _may_turn_out_denied(self, words: tuple[str, ...], allows: list[Rule]) -> bool:
        known = next((words[:at] for at, word in enumerate(words) if UNKNOWN in word), None)
        rule = known and winner(self._commands.denies_begun(known) + allows, narrower)
        return bool(rule and rule.effect is Effect.DENY)


def _closes(bare: Rule) -> bool:
    return bare.origin is Origin.SYSTEM and bare.effect is Effect.DENY


def _source(part: Part, text: str) -> str:
    return text[part.span[0] : min(part.span[1], part.span[0] + 1000)]


def _advice(text: str, parts: Sequence[Part], asked: list[tuple[Part, Verdict]], may_inspect: bool) -> tuple[str, ...]:
    """Rules for the redirects, and for the commands either `inspect` or a rule each."""
    redirects = [verdict.advice for part, verdict in asked if isinstance(part, Redirect)]
    commands = [
        suggest(part, _source(part, text), as_flag=True) if isinstance(part, Command) else None
        for part, _ in asked
        if not isinstance(part, Redirect)
    ]
    if not all(redirects):
        return ()
    looks = all(only_looks(part.words) for part in parts if isinstance(part, Command) and not part.wrapped)
    if commands and may_inspect and (looks or None in commands):
        rules = [INSPECT]
    else:
        rules = [spell_command(words) for words in commands if words]
    return tuple(dict.fromkeys([*(rule for advice in redirects for rule in advice), *rules]))


def _passes(allow: Rule, command: Command) -> bool:
    """Whether an allow of the command's first words really covers it."""
    assert isinstance(allow.pattern, Words)
    words = words_of(allow)
    if words[0] != command.words[0] or not set(command.variables) <= set(allow.pattern.variables):
        return False
    if len(words) == len(command.words):
        return True
    if allow.origin is Origin.CONVERSATION and not covers(words, command.words):
        return False
    return not programs.alters_shell(command.words)


def _why_not(command: Command, subject: str) -> str:
    if command.variables:
        name = command.variables[0].lstrip(UNKNOWN).partition("=")[0].replace(UNKNOWN, "…")
        return f"no rule allows {subject} with {quote(name)} set"
    if command.words[0] == "cd":
        return f"{subject} may lead out of the project"
    if programs.alters_shell(command.words):
        return f"{subject} can change what later commands do, so a rule must spell out all of it"
    return f"no rule allows {subject}"
