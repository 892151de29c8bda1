import csv
import io
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from moh.supervisor.arguments import parse
from moh.supervisor.commands import usage
from moh.supervisor.conversations.events import Fallback, ModelCall, ToolResult, Usage, UserMessage
from moh.supervisor.errors import UsageError
from tests.supervisor.conversations.samples import EXAMPLE, save

LINES = EXAMPLE.read_text().splitlines(keepends=True)


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MOH_HOME", str(tmp_path))

    def run(*args):
        assert usage.main(parse(["usage", *map(str, args)])) == 0
        return capsys.readouterr()

    return run


def local_call(tokens, model="model", **fields):
    return ModelCall("local", model, Usage(tokens), 1, **fields)


def test_the_tables(report):
    assert report("--from", EXAMPLE).out.splitlines() == [
        "model                        calls   input  cached  output     cost",
        "anthropic/claude-sonnet-4-5      2  13,000   8,000     400  $0.0256",
        "ollama/qwen3                     1   2,500       0      40        -",
        "total                            3  15,500   8,000     440  $0.0256",
        "",
        "Costs are estimates from published prices. Calls with no known price, left out: 1.",
    ]
    assert report("tools", "--from", EXAMPLE).out.splitlines() == [
        "tool     calls  success  errors  timeouts  refusals  interrupted",
        "bash         2     0.0%       1         0         1            0",
        "browser      1   100.0%       0         0         0            0",
        "edit         1   100.0%       0         0         0            0",
        "total        4    50.0%       1         0         1            0",
    ]
    assert report("routes", "--from", EXAMPLE).out.splitlines() == [
        "from                         to            why         count",
        "anthropic/claude-sonnet-4-5  ollama/qwen3  overloaded      1",
        "total                                                      1",
    ]


def test_the_real_program_prints_json(place):
    data = json.loads(place.moh("usage", "--json", "--from", EXAMPLE).stdout)
    assert [(row["model"], row["costUsd"]) for row in data["models"]] == [
        ("claude-sonnet-4-5", 0.02565),
        ("qwen3", None),
    ]
    assert (data["total"]["inputTokens"], data["total"]["unpricedCalls"]) == (15500, 1)


def test_nothing_saved_is_no_error(report):
    assert report() == ("No model calls in the saved conversations.\n", "")
    assert json.loads(report("tools", "--json").out)["tools"] == []


def test_days_go_by_each_events_time(report, tmp_path):
    now = datetime.now(UTC)
    calls = [local_call(tokens, ts=now - timedelta(hours=hours)) for tokens, hours in ((100, 49), (10, 47), (1, 23))]
    save(tmp_path / "state", UserMessage("go"), *calls, written=1000)
    totals = [json.loads(report("--json", "--days", days).out)["total"]["inputTokens"] for days in (1, 2, 10**400)]
    assert totals == [1, 11, 111]


def test_a_log_of_moh_exec_counts(report, tmp_path):
    save(tmp_path / "state", ToolResult("p", "bash", "timeout", ""))
    assert json.loads(report("tools", "--json").out)["total"]["timeouts"] == 1


def test_a_damaged_log_is_named_and_skipped_but_a_torn_one_counts(report, tmp_path):
    damaged, torn = (Path(save(tmp_path / "state", local_call(tokens)).path) for tokens in (100, 1))
    damaged.write_text(damaged.read_text() + "damage\n")
    torn.write_text(torn.read_text() + '{"type":"mod')
    out, err = report("--json")
    assert json.loads(out)["total"]["inputTokens"] == 1
    assert f"{damaged} is damaged at line 3" in err
    assert len(json.loads(out)["skipped"]) == err.count("\n") == 1


@pytest.mark.parametrize("with_log", [True, False])
def test_gathered_copies_of_a_conversation_count_once(report, tmp_path, with_log):
    files = {
        "a/killed.jsonl": LINES[:4],
        "b/deep/er/stdout.txt": LINES[:16],
        "c/resumed.json": LINES[16:],
        "d/twice.ndjson": LINES[16:] * 2,
        "d/build.log": ["not moh's\n"],
        "e/5f0c1e9a7b42.jsonl": LINES if with_log else [],
    }
    for name, lines in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("".join(lines))
    os.mkfifo(tmp_path / "pipe.jsonl")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    for kind in [], ["tools"], ["routes"], ["export"]:
        assert report(*kind, "--from", tmp_path) == report(*kind, "--from", EXAMPLE)


def test_the_exports_agree_and_hold_no_content(report):
    as_csv, as_jsonl = (report("export", "--format", form, "--from", EXAMPLE).out for form in ("csv", "jsonl"))
    records = [json.loads(line) for line in as_jsonl.splitlines()]
    rows = list(csv.DictReader(io.StringIO(as_csv)))
    assert len(records) == 8
    assert [{k: v for k, v in row.items() if v} for row in rows] == [{k: str(v) for k, v in r.items()} for r in records]
    assert (records[0]["ts"], records[0]["costUsd"]) == ("2026-03-02T09:00:02.000Z", 0.02115)
    for content in "changelog", "git push", "make check", "/srv", "cannot connect", "from the service", "ivbor":
        assert content not in (as_csv + as_jsonl).lower()


def test_an_export_holds_no_formula_command_or_path(report, tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\r\n=1"]
    save(
        tmp_path / "state",
        *(local_call(1, name) for name in [*names, "/home/private/small.gguf", "vendor/model"]),
        ToolResult("a", "cat /home/private/notes", "error", ""),
        Fallback("local//home/private/small.gguf", "local/~/private/large.gguf", "overloaded"),
    )
    out = report("export").out
    assert [row["model"] for row in csv.DictReader(io.StringIO(out))][:10] == [
        *("'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "\\t=1", "a;'=1", "a\\r\\n=1", "small.gguf", "vendor/model")
    ]
    assert "local/small.gguf,local/large.gguf" in out
    assert "private" not in out + report("export", "--json").out


@pytest.mark.parametrize("args", [["--format", "csv"], ["export", "--json", "--format", "csv"], ["--from", "/no/such"]])
def test_wrong_use(report, args):
    with pytest.raises(UsageError):
        report(*args)
