"""`--max-cost`, `--max-tokens` and `--timeout`."""
# ruff: noqa: F811

import json
import threading
from argparse import Namespace

import pytest

from moh.supervisor.agent.budget import check_prices
from moh.supervisor.errors import UsageError
from moh.supervisor.settings.load import load
from tests.endpoint import endpoint, says  # noqa: F401
from tests.supervisor.agent.tools.using import sleepers
from tests.support import call, events

PRICES = {"input": 1000, "output": 0}  # A dollar for each request of the mock's.


def touch(name):
    return says(("bash", {"command": f"touch {name}"}))


@pytest.mark.parametrize("limit", ["--max-tokens=1500", "--max-cost=1.5"])
def test_a_limit_ends_the_turn_and_the_next_has_its_own(place, endpoint, limit):
    endpoint.serve(place, prices=PRICES)
    endpoint.replies = [touch("a"), touch("b")]
    done = place.moh("run", "--auto-accept", limit, "go")
    assert (done.returncode, len(endpoint.bodies), events(done)[-1]["type"]) == (1, 2, "error")
    assert limit.partition("=")[0] in events(done)[-1]["message"]
    assert [(place.project / name).exists() for name in "ab"] == [True, False]
    assert place.moh("run", limit, "--resume", "go on").returncode == 0


def test_an_answer_past_the_limit_fails(place, endpoint):
    assert place.moh("run", "--max-tokens=500", "--output=answer", "go").returncode == 1
    assert not (place.project / "answer").exists()


def test_subagents_draw_on_the_turns_budget(place, endpoint):
    endpoint.replies = [says(("task", {"description": "d", "prompt": "p"})), touch("a"), touch("b")]
    done = place.moh("run", "--auto-accept", "--max-tokens=2500", "go")
    assert (done.returncode, len(endpoint.bodies)) == (1, 3)
    assert not (place.project / "b").exists()
    assert place.moh("run", "--resume", "go on").returncode == 0


def test_compaction_draws_on_it_too(place, endpoint):
    endpoint.serve(place, contextWindow=20_000)
    endpoint.input_tokens, endpoint.replies = 19_000, [touch("a"), says(text="notes")]
    done = place.moh("run", "--auto-accept", "--max-tokens=30000", "go")
    assert [event["purpose"] for event in events(done, "model_call")] == ["turn", "compaction"]
    assert (done.returncode, len(endpoint.bodies)) == (1, 2)


def test_tokens_that_are_not_reported_are_estimated(place):
    done = place.run([call("bash", command="true")] * 40, "--auto-accept", "--max-tokens=20000")
    assert (done.returncode, len(events(done, "notice"))) == (1, 1)
    assert "did not report its tokens" in done.stderr
    assert 2 < len(events(done, "model_call")) < 20


def test_a_fallback_needs_a_price_and_is_charged_at_it(place, endpoint):
    (empty := place.root / "empty").touch()
    mock, first = place.config["endpoints"][0], {"name": "first", "type": "replay", "baseUrl": str(empty)}
    place.configure(provider="first", fallbacks=["mock/m"], endpoints=[first | {"prices": PRICES}, mock])
    done = place.moh("run", "--max-cost=0.5", "go")
    assert (done.returncode, done.stdout) == (2, "")
    assert "the price of mock/m" in done.stderr
    place.configure(endpoints=[first | {"prices": {"input": 0, "output": 0}}, mock | {"prices": PRICES}])
    assert "limit of $0.5 (--max-cost), at $1.00" in place.moh("run", "--max-cost=0.5", "go").stderr


def test_a_vendors_price_is_known_only_for_its_listed_models(place, monkeypatch):
    for name, value in (place.env | {"OPENAI_API_KEY": "unused"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)

    def check(provider):
        check_prices(load(Namespace(cwd=str(place.project), provider=provider)))

    check("openai/gpt-4o")
    for provider in ("openai/unheard-of", "ollama/qwen3"):
        with pytest.raises(UsageError, match=f"the price of {provider}"):
            check(provider)


def test_stated_prices_travel_with_the_log(place, endpoint):
    endpoint.serve(place, prices=PRICES)
    (place.outside / "a.jsonl").write_text(place.moh("run", "go").stdout)
    place.env["MOH_HOME"] = str(place.root / "another")
    assert json.loads(place.moh("usage", "--json", "--from", place.outside).stdout)["total"]["costUsd"] == 1


def test_the_timeout_ends_a_command_and_a_job(place):
    replies = [call("bash", command="sleep 300", background=True), call("bash", command="sleep 300 | cat")]
    done = place.run(replies, "--auto-accept", "--timeout=3")
    assert (done.returncode, events(done, "tool_result")[-1]["status"]) == (1, "interrupted")
    assert events(done)[-1]["message"] == "the turn reached its limit of 3 s (--timeout). Go on with --resume."
    assert not sleepers(place)


def test_the_timeout_ends_a_wait_for_the_model(place, endpoint):
    ended = threading.Event()
    endpoint.replies = [lambda: ended.wait() and says()]
    done = place.moh("run", "--timeout=1", "go")
    ended.set()
    assert (done.returncode, "--timeout" in events(done)[-1]["message"]) == (1, True)
    assert place.moh("run", "--resume", "go on").returncode == 0


@pytest.mark.parametrize("flag", ["--max-cost", "--max-tokens", "--timeout"])
def test_a_limit_is_a_number_above_0(place, flag):
    for value in ("nan", "inf", "0", "0.0", "-1", "1e999", "", "1,5"):
        done = place.moh("run", f"{flag}={value}", "go")
        assert (done.returncode, "number above 0" in done.stderr) == (2, True)
