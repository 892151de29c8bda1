"""What moh wrote earlier, after a kill, a container's runtime or a forger has had it."""

from contextlib import suppress
from pathlib import Path

import msgspec

from moh.supervisor.audit.jobs import JobsCheck
from moh.supervisor.audit.verify import verify
from moh.supervisor.conversations import chain, gathered
from moh.supervisor.errors import Failure
from moh.worker.record import undolog
from moh.worker.record.states import State
from moh.worker.undo.recorded import Generation, UndoFailure
from moh.worker.undo.relocation import Project
from tests.fuzz.inputs import spoiled, spoiled_bytes, spoiled_tree
from tests.fuzzing import rounds


def chained_example():
    lines, last = [], chain.START
    for line in (Path(__file__).parents[1] / "supervisor/conversations/format-1.jsonl").read_bytes().splitlines(True):
        line, last = chain.chained(line, last)
        lines.append(line)
    return lines, last


LINES, HEAD = chained_example()


def test_no_change_to_a_log_passes_for_intact(tmp_path):
    path, whole = tmp_path / "a.jsonl", b"".join(LINES)
    for choices in rounds(300):
        lines = list(LINES)
        lines[(at := choices.randrange(len(lines))) : at + choices.randrange(2)] = choices.sample(
            LINES, choices.randrange(2)
        )
        path.write_bytes(data := spoiled_bytes(choices, b"".join(lines), 2))
        log = verify(str(path), HEAD)
        if log.status == "intact" and log.head_line:  # What follows the last line end is taken for a torn line.
            assert data == whole[:-1] or data[: data.rindex(b"\n") + 1] == whole, data
        else:
            assert data != whole


NOISE = [
    "npm warn a",
    '{"type": "other", "ts": 1}',
    '  {"type":"done","ts":"2026-03-02T09:00:00Z"}',
    "moh: last hash 0",
]


def test_a_jobs_events_are_found_among_other_output_and_damage_is_only_reported(tmp_path):
    path = tmp_path / "job.txt"

    def read():
        (check := JobsCheck(None)).add_file(str(path))
        return list(gathered.gathered_events(str(path), lambda _: None)), [log.status for log in check.finish()]

    path.write_bytes(b"".join(LINES) + f"moh: last hash {HEAD}\n".encode())
    expected, clean = read(), path.read_text().splitlines()
    assert len(expected[0]) == len(LINES) and set(expected[1]) == {"intact"}
    for choices in rounds(100):
        lines = list(clean)
        for noise in choices.choices(NOISE, k=4):
            lines.insert(choices.randrange(len(lines) + 1), noise + spoiled(choices, "a b", '{}"\0\x1bé'))
        start, end = choices.choice(("", "[pod/a/b] ", "2026-03-02T09:00:00.1Z ")), choices.choice(("\n", "\r\n"))
        data = "".join(start + line + end for line in lines).encode(choices.choice(("utf-8", "utf-8-sig", "utf-16")))
        path.write_bytes(data)
        assert read() == expected, data
        path.write_bytes(spoiled_bytes(choices, data, 8))
        with suppress(Failure):
            assert read()[1]


def test_a_damaged_undo_log_is_refused_or_keeps_its_whole_lines(tmp_path):
    project, file = str(tmp_path / "project"), State(0o100644, 1, 1, b"digest")
    a, b = f"{project}/a".encode(), f"{project}/.git/index".encode()
    header = undolog.Header(undolog.FORMAT, "identity", (project,), (f"{project}/.git",), 100)
    written = [header, undolog.Change("1", a, file, b"old"), undolog.After("1", None), undolog.Reopened("1")]
    written += [
        undolog.Change("2", b, file, blob=True),
        undolog.Move("3", a, b, False, file, 1, 1),
        undolog.Moved("3", 2),
    ]
    written += [undolog.Refs(b, b"digest"), undolog.Staged(b, "4"), undolog.Outside(b"/a"), undolog.Unlocked(a, 0o500)]
    for choices in rounds(300):
        lines = list(map(msgspec.json.encode, written))
        at = choices.randrange(len(lines))
        odd = msgspec.json.encode(spoiled_tree(choices, msgspec.json.decode(lines[at])))
        lines[at] = choices.choice((odd, spoiled_bytes(choices, lines[at]), lines[at][: choices.randrange(50)]))
        (tmp_path / undolog.FILE).write_bytes(
            b"\n".join([*lines, msgspec.json.encode(undolog.Change("last", a, None))])
        )
        try:
            generation = Generation(str(tmp_path), Project(choices.choice((project, f"{project}-moved")), "identity"))
        except UndoFailure:
            assert at == 0, lines[at]
            continue
        assert generation.steps[-1].id == "last" and all(edit.settled for edit in generation.edits), lines[at]
        assert generation.changes_anything(), lines[at]
