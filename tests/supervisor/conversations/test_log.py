import json
import os
import resource
import stat
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from moh.supervisor.conversations import store
from moh.supervisor.conversations.events import AssistantMessage, Call, Done, Echo, ToolResult, UserMessage
from moh.supervisor.conversations.log import Log, LogFailure
from moh.supervisor.errors import UsageError
from tests.supervisor.conversations.samples import save, start, step

KEY = "sk-test-0123456789"


@contextmanager
def opened(state, *secrets):
    with closing(Log.create(str(state), "/project", secrets)) as log:
        log.append(start(log.id))
        yield log


def test_everything_is_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        save(tmp_path / "state", UserMessage("hello"))
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_there_is_one_writer_at_a_time(tmp_path):
    with opened(tmp_path) as log:
        log.append(UserMessage("hello"))
        with pytest.raises(UsageError, match=f"{log.id} is open in another moh"):
            Log.resume(log.path, ())
        assert len(store.read(log.path)) == 2
    second, events = Log.resume(log.path, ())
    with closing(second), pytest.raises(UsageError):
        Log.resume(log.path, ())
    assert (second.id, len(events)) == (log.id, 2)


def test_a_log_cut_at_any_byte_keeps_each_complete_event(tmp_path):
    path = Path(save(tmp_path, UserMessage("héllo ✓"), *step("a")).path)
    whole, events = path.read_bytes(), store.read(str(path))
    for size in range(whole.index(b"\n"), len(whole) + 1):
        path.write_bytes(whole[:size])
        log, recovered = Log.resume(str(path), ())
        with closing(log):
            added, _ = log.append(Done())
        assert recovered == events[: whole[: size + 1].count(b"\n")]
        assert store.read(str(path)) == [*recovered, added]


def test_a_short_write_leaves_the_log_as_it_was(tmp_path):
    with opened(tmp_path) as log:
        before = Path(log.path).read_bytes()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10, limits[1]))
        try:
            with pytest.raises(LogFailure, match="File too large"):
                log.append(UserMessage("too long for the room"))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert Path(log.path).read_bytes() == before
        added, _ = log.append(UserMessage("now there is room"))
    assert store.read(log.path)[1:] == [added]


def test_an_event_that_could_not_be_read_back_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("moh.supervisor.conversations.log.LONGEST_LINE", 1000)
    with opened(tmp_path) as log, pytest.raises(LogFailure, match="more than"):
        log.append(UserMessage("x" * 1000))
    assert len(store.read(log.path)) == 1


@pytest.mark.parametrize("key", [KEY, 'quo"te\\0123456789', "clé-secrète-01234"])
def test_a_key_is_hidden_wherever_it_is(tmp_path, key):
    calls = tuple(Call("a", "bash", json.dumps({"command": f"echo {key}"}, ensure_ascii=a)) for a in (True, False))
    with opened(tmp_path, f"{key}\n", key[:8]) as log:
        saved, line = log.append(AssistantMessage(f"<{key}>", calls, Echo("a/b", [{key: [key, 1]}])))
    assert saved.text == "<[redacted]>"
    assert [json.loads(call.arguments) for call in saved.calls] == [{"command": "echo [redacted]"}] * 2
    assert saved.echo.items == [{"[redacted]": ["[redacted]", 1]}]
    assert b"01234" not in line
    assert store.read(log.path)[-1] == saved


def test_placeholder_keys_garble_neither_text_nor_format(tmp_path):
    result = ToolResult("a", "bash", "interrupted", "x ollama EMPTY")
    with opened(tmp_path, "", "x", "ollama", "EMPTY", "interrupted", "tool_result", "namespaces") as log:
        assert log.append(result)[0] == result
    assert store.read(log.path)[-1] == result


def test_lone_surrogates_are_replaced(tmp_path):
    with opened(tmp_path, KEY) as log:
        saved, _ = log.append(UserMessage(f"caf\udce9 \ud83d {KEY}"))
    assert saved.text == "caf\ufffd \ufffd [redacted]"
    assert store.read(log.path)[-1] == saved


def test_a_line_is_one_inert_line_for_any_reader(tmp_path):
    text = "é\n\x1b[2J\x7f\x85\x9b\u2028\u2029\u202e\u2066"
    with opened(tmp_path) as log:
        _, line = log.append(UserMessage(text))
    assert line.decode()[:-1].isprintable()
    assert json.loads(line)["text"] == text
