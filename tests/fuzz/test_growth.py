"""No reader stalls on a long run of one piece, as a regular expression does that starts anew at each place in it."""

import json
import re
import signal
from contextlib import contextmanager, suppress

import pytest

from moh.policy import gitconfig, secret_files
from moh.policy.gitsecrets import Masking
from moh.policy.ignores import Rules
from moh.supervisor.agent.attachments import attachments
from moh.supervisor.agent.front_matter import front_matter
from moh.supervisor.agent.guidance import LeftOut
from moh.supervisor.clients.acp.markdown import document
from moh.supervisor.clients.wrap import carried
from moh.supervisor.clients.wrap.agents import SettingsFile
from moh.supervisor.clients.wrap.escapes import EscapeFilter
from moh.supervisor.conversations.gathered import JobOutput
from moh.supervisor.conversations.redaction import Redactor
from moh.supervisor.errors import UsageError
from moh.supervisor.sandbox import git_conditions
from moh.supervisor.sandbox.home import formats
from moh.supervisor.sandbox.home.sources import expanded
from moh.supervisor.sandbox.mcp.variables import tokens_of
from moh.supervisor.secrets.scrubber import Scrubber, spellings
from moh.supervisor.settings.mcp import described, servers_in
from moh.supervisor.settings.source import Source
from tests.fuzz import test_git, test_settings
from tests.fuzz.inputs import SIGNS
from tests.fuzzing import rounds

SIZE = 100_000
SMALLER = {"gitignore": 5000}  # Each pattern has to be compiled.
PATIENCE = 5  # Seconds of the processor's own time, which other load does not use up. A reader needs a tenth of one.


@contextmanager
def without_stalling(what):
    before = signal.signal(signal.SIGPROF, lambda *_: pytest.fail(f"it stalls on {what}"))
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def read_servers(text):
    servers = servers_in(Source("/p/.mcp.json", text))
    return list(tokens_of(servers)), list(map(described, servers))


def read_agents_settings(text):
    return formats.rewritten(carried._parsed(SettingsFile("a.json"), text) or {}, carried._cleaned)


def read_tools_settings(form):
    return lambda text: formats.unparse(formats.rewritten(formats.parse(text, form) or {}, lambda _, leaf: leaf), form)


READERS = {
    "git config": (Masking("/p/.git/config").text, test_git.CONFIG + gitconfig.text_of(test_git.HOLDING_A_TOKEN)),
    "git config change": (
        lambda text: gitconfig.is_harmless_change("", text, (), may_add_remotes=True),
        test_git.CONFIG,
    ),
    "git condition": (lambda text: git_conditions.holds(text, ["/srv/a/b/c/d/project/.git"], []), "gitdir:**/a*/?/b"),
    "gitignore": (lambda text: Rules().plus(text).inside("src").ignores_file("a" * 200), "\n".join(test_git.PATTERNS)),
    "secret file": (
        lambda text: [secret_files.holds_secret(name, text.encode()) for name in ("a.pem", ".npmrc", "auth.json")],
        "-----BEGIN A KEY _auth = $a",
    ),
    "front matter": (front_matter, "---\nname: a\nb: [c]\n---\nd"),
    "mentions": (
        lambda text: list(attachments(text, {}, "/nonexistent", "/nonexistent")),
        '/a @b/c.d:1 @"e f" `g`\n@h(i)\n@j\ndef \n```\n',
    ),
    "markdown": (document, "```a\nb\n``` \n <img ![c](d)\n~~~"),
    "escapes": (lambda text: EscapeFilter().feed(text.encode()), "\x1b[?1;2h\x1b]8;a=b;https://c\x1b\\\x1b[1;2m\x1b(B"),
    "job output": (lambda text: JobOutput().add(1, text.encode()), '{"type": "done","ts":"a","prev":"0","hash":"0"}\n'),
    "redaction": (Redactor(["sk-1a2b3c4d5e"]).hide_cut, "sk-1a\x1b[1;2m2b3c4d5e\x1b(B"),
    "scrubbing": (lambda text: Scrubber(spellings("a1/b2+c3", "shown")).feed(text.encode()), "a1/b2+c3 a1%2Fb2"),
    "mcp settings": (read_servers, json.dumps({"mcpServers": test_settings.SERVERS})),
    "agent settings": (read_agents_settings, '{"a": "b://c:d@e --f=g", /* h */ "i": ["\\"",], // j\n}'),
    "references": (expanded, "${env.A:-b} ${C?} $DE"),
    **{form: (read_tools_settings(form), text) for form, text in test_settings.TOOLS_FILES.values()},
}


def read(name, start, piece, end):
    size = SMALLER.get(name, SIZE)
    with without_stalling((name, start, piece, end)), suppress(LeftOut, UsageError):
        READERS[name][0](start + piece * (size // len(piece)) + end)


def test_no_reader_stalls_on_a_piece_that_is_repeated():
    for choices in rounds(15):
        name = choices.choice(list(READERS))
        pieces = re.findall(r"\w+|.", READERS[name][1], re.DOTALL)
        at, other = choices.choices(range(len(pieces)), k=2)
        piece = "".join(pieces[choices.choice((at, other)) :][: choices.randrange(1, 4)])
        piece = choices.choice((piece, piece, choices.choice(SIGNS), piece + choices.choice(SIGNS)))
        read(name, "".join(pieces[:at]), piece, choices.choice(("", "".join(pieces[at:]))))


@pytest.mark.parametrize(
    ("name", "start", "piece", "end"),
    [
        ("ini", "[a]\nb", " ", "c = d"),
        ("ini", "[a]\n", "b\n", ""),
        ("toml", "", "a.", "a = 1"),
        ("toml", "", "''.", "a = 1"),
        ("references", "", "${a:-", ""),
    ],
)
def test_nor_on_these(name, start, piece, end):
    read(name, start, piece, end)
