"""Finds every command and redirect in shell text, and follows `cd` to place each redirect.

If the result holds no Doubt, bash runs those commands, opens those files, and does nothing else.
Only listed constructs are understood. Any other is a Doubt, and is still searched for commands,
so that denies see into it.
"""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from moh.policy.shell import syntax
from moh.policy.shell.findings import Findings, Places, merge
from moh.policy.shell.heredocs import find_heredoc
from moh.policy.shell.script import UNKNOWN, Part, Span
from moh.policy.shell.tokens import BLOCKS, GROUPS, Kind, Lexer, Token, is_compound
from moh.policy.shell.words import PLAIN, Word

_MAX_PLAIN_WORDS = 100
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_STATEMENTS = {name for name in GROUPS if not name.endswith("_expression")}
_ENDS_COMMAND = (Kind.CONNECTOR, Kind.NEWLINE, Kind.KEYWORD)
_ARITHMETIC = re.compile(r"\$?\((?:\\\n)*\(")
_FOR_HEAD = re.compile(r"for[ \t]+(\w+)[ \t]+in(?=[ \t])")
_PRINTS_HEREDOC = re.compile(r"""\$\([ \t\n]*cat[ \t]*(?=<<[ \t]*[\w'"\\]+[ \t]*\n)""")


def read_script(text: str, cwd: str, home: str, tmp: str) -> tuple[Part, ...]:
    """`home` and `tmp` are the values of $HOME and $TMPDIR. Raises TooComplex."""
    findings = Findings(home, tmp, _read)
    _read(text, (cwd,), findings)
    return findings.finish()


def _read(text: str, places: Places, findings: Findings) -> None:
    words = text.split(" ", _MAX_PLAIN_WORDS)
    if all(map(PLAIN.fullmatch, words)):  # There is no syntax to parse, and the grammar is slow to load.
        findings.command((0, len(text)), [(word, word) for word in words], places)
        return
    root = syntax.parse(text)
    if root.has_error:
        findings.doubt((0, len(text)), "its syntax")
    nodes = root.children if root.type == "program" else [root]
    _Reader(text, root, findings).sequence(nodes, (), (0, len(text)), places)


class _Reader:
    def __init__(self, text: str, root: Node, findings: Findings) -> None:
        self._text, self._root, self._findings = text, root, findings

    def sequence(self, nodes: Sequence[Node], keywords: Sequence[str], span: Span, places: Places) -> Places:
        """Reads a list of commands. Returns where the shell may be afterwards."""
        before = places  # Where the shell was when the current chain of `&&` and `||` began.
        passed: Places = ()  # Where it may be if the chain has succeeded so far, and if it has failed.
        failed: Places = ()
        piped = False
        for tokens, connector in self._commands(Lexer(self._text, nodes, keywords, span).tokens):
            if_passed, if_failed = self._command(tokens, places)
            if piped:
                if_passed = if_failed = places
            piped = connector in ("|", "|&")
            if piped:
                continue
            passed, failed = merge(passed, if_passed), merge(failed, if_failed)
            if connector == "&&":
                places, passed = passed, ()
            elif connector == "||":
                places, failed = failed, ()
            else:
                places = before = before if connector == "&" else merge(passed, failed)
                passed = failed = ()
        return places

    def _commands(self, tokens: list[Token]) -> Iterator[tuple[list[Token], str]]:
        """Each command's tokens, with what ends it."""
        command: list[Token] = []
        for token in tokens:
            if token.kind is Kind.STRAY:
                self._findings.doubt((token.start, token.end), "its syntax")
            elif token.kind not in _ENDS_COMMAND:
                command.append(token)
            elif command:
                ending = self._text[token.start : token.end]
                if token.kind is Kind.KEYWORD and ending != ")" and command[-1].kind is not Kind.COMPOUND:
                    self._findings.doubt((token.start, token.end), "its syntax")  # To bash it is an argument.
                yield command, ending
                command = []
        if command:
            yield command, ""

    def _command(self, tokens: list[Token], places: Places) -> tuple[Places, Places]:
        """Returns where the shell may be if the command succeeds, and if it fails."""
        span = (tokens[0].start, tokens[-1].end)
        negated = self._source(tokens[0]) == "!"
        words: list[tuple[str, str]] = []
        after: Places | None = None
        at = int(negated)
        while at < len(tokens):
            token = tokens[at]
            at += 1
            if token.node:
                if words or after:
                    self._findings.doubt(span, "its syntax")
                after = self._compound(token.node, places)
            elif token.kind is Kind.REDIRECT:
                at += self._redirect(token, tokens[at] if at < len(tokens) else None, places)
            elif not self._is_descriptor(token):
                words.append((self._source(token), self._word(token.start, token.end, places)))
        if after is not None and not words:
            return after, merge(after, places)
        if after is not None:
            self._findings.doubt(span, "its syntax")
        after = self._findings.command(span, words, places)
        return (merge(after, places),) * 2 if negated else (after, places)

    def _is_descriptor(self, token: Token) -> bool:
        """Whether this word belongs to the redirect that follows it, as the 2 of `2>` does."""
        if not self._text.startswith(("<", ">", "\\\n"), token.end):
            return False
        source = self._source(token)
        if re.fullmatch(r"[0-9]{1,3}", source) and self._text[token.end] != "\\":
            return True
        if source.endswith("}") or source.replace("\\\n", "").isdigit():
            self._findings.doubt((token.start, token.end), "this redirect")
        return False

    def _redirect(self, token: Token, target: Token | None, places: Places) -> bool:
        """Returns whether the redirect took the next token."""
        operator = self._source(token)
        if operator.endswith("&-"):
            return False
        if target is None or target.kind is not Kind.WORD or self._is_descriptor(target):
            self._findings.doubt((token.start, token.end), "this redirect")
            return False
        value = self._word(target.start, target.end, places)
        if token.heredoc and token.heredoc.expands:
            self._word(*token.heredoc.body, places, heredoc=True)
        elif not operator.startswith("<<"):
            self._findings.redirect((token.start, target.end), operator, value, places)
        return True

    def _compound(self, node: Node, places: Places) -> Places:
        span, kind, children = (node.start_byte, node.end_byte), node.type, node.children
        with self._findings.nested():
            if kind not in BLOCKS or _ARITHMETIC.match(self._text, span[0]):
                self._findings.doubt(span, "this construct")
                self._search(children, places)
                return places
            if kind == "for_statement":
                self._loop_head(children, places)
                children, span = children[-1:], (children[-1].start_byte, span[1])
            after = self.sequence(children, BLOCKS[kind], span, places)
        if kind == "subshell":
            return places
        if after != places and kind in ("for_statement", "while_statement"):
            self._findings.doubt(span, "where this loop leads")
        # A branch may be skipped, but each `cd` in it may also fail, so `after` allows for that.
        return after

    def _loop_head(self, children: list[Node], places: Places) -> None:
        span = (children[0].start_byte, children[-1].start_byte)
        head = _FOR_HEAD.match(self._text, span[0])
        if not head:
            self._findings.doubt(span, "this loop")
            return
        tokens = Lexer(self._text, children[3:-1], (), (head.end(), span[1])).tokens
        values = [token for token in tokens if token.kind is Kind.WORD]
        ending = [self._source(token).strip(" \t\n") for token in tokens[len(values) :]]
        if ending not in ([";"], [""], [";", ""]):
            self._findings.doubt(span, "this loop")
        for token in values:
            self._word(token.start, token.end, places)
        self._findings.command(span, [(f"{head[1]}=", f"{head[1]}={UNKNOWN}")], places)

    def _word(self, start: int, end: int, places: Places, heredoc: bool = False) -> str:
        """The value of a word, once all that it runs is recorded."""
        if PLAIN.fullmatch(self._text, start, end):
            return self._text[start:end]
        word = Word(self._text, start, end, lambda at: self._substitute(at, places), heredoc)
        if not word.clear:
            self._findings.doubt((start, end), "this expansion or quoting")
        for inner in word.backticks:
            self._findings.substituted((start, end), inner, places)
        folder = self._findings.folders.get(word.leading or "")
        return folder + word.value[1:] if folder and word.value[1:2] in ("", "/") else word.value

    def _substitute(self, start: int, places: Places) -> tuple[int, str] | None:
        opening = self._root.descendant_for_byte_range(start, start + 2)
        node = opening and opening.parent
        if not node or node.type not in _SUBSTITUTIONS or node.start_byte != start:
            # tree-sitter misses some, as after an indent in a here-document. A guess at the end serves the denies.
            if (end := self._text.find(")", start)) > 0:
                self._findings.substituted((start, end + 1), self._text[start + 2 : end], places)
            return None
        span = (start, node.end_byte)
        if (printed := self._printed_heredoc(span)) is not None:
            self._findings.wrapped(span, ("cat",), places)
            return span[1], printed
        if _ARITHMETIC.match(self._text, start):
            self._findings.doubt(span, "this arithmetic")
        with self._findings.nested():
            self.sequence(node.children, ("$(", "<(", ">(", ")"), span, places)
        return span[1], UNKNOWN

    def _printed_heredoc(self, span: Span) -> str | None:
        """The text of `$(cat <<'X' ... )`, which is how a message of several lines is quoted."""
        opening = _PRINTS_HEREDOC.match(self._text, span[0])
        heredoc = opening and find_heredoc(self._text, opening.end())
        if not heredoc or heredoc.expands or self._text[heredoc.end : span[1]].strip(" \t\n") != ")":
            return None
        return self._text[heredoc.body[0] : heredoc.body[1]].rstrip("\n")

    def _search(self, nodes: list[Node], places: Places) -> None:
        """Looks for commands in a construct that is not understood."""
        pending = nodes[::-1]
        while pending:
            node = pending.pop()
            if node.type in _SUBSTITUTIONS:
                self._word(node.start_byte, node.end_byte, places)
            elif node.type in _STATEMENTS or is_compound(self._text, node):
                self.sequence([node], (), (node.start_byte, node.end_byte), places)
            else:
                pending += node.children[::-1]

    def _source(self, token: Token) -> str:
        return self._text[token.start : token.end]
