"""A saved undo log must keep its meaning. Its lines are arrays, so the order of fields is the format."""

from hashlib import sha256
from pathlib import Path

from msgspec import json

from moh.worker.record.undolog import AnyLine

EXAMPLE = Path(__file__).with_name("format-1.jsonl")


def test_a_saved_log_keeps_its_meaning():
    """Of `echo new > a; echo n > b; chmod 600 m; mv d e; echo more >> b; rmdir e; ln -s a l`."""
    lines = json.Decoder(AnyLine).decode_lines(EXAMPLE.read_bytes())
    header, a, b, m, m_after, move, moved, a_after, _, reopened, rmdir, not_made, _, link_after, _ = lines
    assert (header.format, header.roots[0], header.git_dirs) == (1, "/project", ("/project/.git",))
    assert (a.path, a.content, a.before.size, a.loses_content) == (b"/project/a", b"old\n", 4, False)
    assert (a_after.id, a_after.content, a_after.state.digest) == (a.id, b"new\n", sha256(b"new\n").digest())
    assert (b.before, reopened.id, not_made.id, moved.id) == (None, b.id, rmdir.id, move.id)
    assert (m.only_metadata, m.before.mode, m_after.state.mode) == (True, 0o100644, 0o100600)
    assert (move.old, move.new, move.exchange, move.state.is_folder) == (b"/project/d", b"/project/e", False, True)
    assert link_after.state.digest == b"a"
