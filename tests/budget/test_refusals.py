"""Refusals as steps, retries past the deadline, and tools that only a reply shows."""

import json
from contextlib import suppress

import pytest
import requests
from requests.adapters import HTTPAdapter, Retry

import runspan
from runspan import RunLimitExceeded, RunStopped
from runspan.budget import ledger
from runspan.cli.main import main
from tests.support import provider_clients as clients
from tests.support.agent_scene import calls, limited
from tests.support.forms import GPT
from tests.support.model_server import Reply
from tests.support.provider_forms import CLAUDE, GEMINI, NOVA


def findings(capsys):
    assert main(["ls", "--json"]) == 0
    (run,) = json.loads(capsys.readouterr().out)
    return run["status"], [(each["code"], each["outcome"]) for each in run["findings"]]


@runspan.tool
def search():
    return "nothing"


@pytest.mark.parametrize(
    ("limits", "fields"),
    [
        ({"max_tool_calls": 0}, {"limit": "max_tool_calls", "allowed": 0, "used": 0}),
        ({"cancel": lambda: True}, {"error_type": "RunCancelled"}),
    ],
)
def test_a_refusal_that_is_caught_is_a_step_and_a_finding(capsys, limits, fields):
    tracer = runspan.init()
    with limited(**limits) as run, suppress(RunStopped):
        search()
    tracer.flush()

    (event,) = run.events
    assert event.items() >= (fields | {"type": "limit_hit", "status": "error"}).items()
    assert findings(capsys) == ("ok", [("limit_hit", "unresolved")])


def test_one_that_ends_the_run_is_one_finding(capsys):
    tracer = runspan.init()
    with pytest.raises(RunLimitExceeded), limited(max_tool_calls=1), runspan.step("planning"):
        runspan.tool(lambda: search())()
    tracer.flush()
    assert findings(capsys) == ("error", [("limit_hit", "fatal")])


def with_requests(url):
    (session := requests.Session()).mount(
        "http://", HTTPAdapter(max_retries=Retry(5, status_forcelist=[503], allowed_methods=None))
    )
    session.post(f"{url}/v1/chat/completions", json=GPT)


RETRY = {"attempts": 5, "initial_delay": 0.001, "jitter": 0.001}
RETRYING = {
    "openai": lambda url: clients.stainless("OpenAI", url, max_retries=5).chat.completions.create(
        **GPT
    ),
    "anthropic": lambda url: clients.stainless("Anthropic", url, max_retries=5).messages.create(
        **CLAUDE
    ),
    "gemini": lambda url: (
        client := clients.gemini(url, retry_options=RETRY),
        client.models.generate_content(**GEMINI),
    ),
    "boto3": lambda url: clients.bedrock(url, attempts=5).converse(**NOVA),
    "requests": with_requests,
}


@pytest.mark.parametrize("client", RETRYING)
def test_past_the_deadline_no_further_attempt_is_made(model_server, tracer, monkeypatch, client):
    monkeypatch.setattr("random.random", lambda: 0.001)  # botocore's share of its back-off
    clock = type("Clock", (), {"monotonic": lambda: 3 * len(model_server.requests)})
    monkeypatch.setattr(ledger, "time", clock)
    model_server.replies(Reply({"error": {"message": "busy"}}, 503, {"retry-after-ms": "1"}))
    with pytest.raises(RunLimitExceeded, match="deadline"), limited(deadline_seconds=5) as run:
        RETRYING[client](model_server.url)

    assert len(model_server.requests) == 2
    assert [event["type"] for event in run.events] == ["limit_hit", "llm_call", "run_error"]
    assert (run.cost_usd, run.cost_partial) == (0, False)


def loop(server, **options):
    create = server.openai().chat.completions.create
    server.replies(calls("search"))
    return lambda: create(**GPT, **options)


def test_tools_that_replies_ask_for_count_though_nothing_shows_them_run(model_server):
    with pytest.raises(RunLimitExceeded, match="max_tool_calls=2: 3 used"):
        with limited(max_tool_calls=2):
            for _ in range(9):
                loop(model_server)()
    assert len(model_server.requests) == 3


def test_a_tool_that_is_seen_counts_once_and_one_that_was_refused_not_at_all(model_server):
    with limited(max_tool_calls=2):
        for _ in range(5):
            loop(model_server)()
            with suppress(RunLimitExceeded):
                search()
    assert len(model_server.requests) == 5


def test_a_tool_that_is_forced_is_an_answer_and_no_call(model_server):
    with limited(max_tool_calls=0):
        for _ in range(3):
            loop(model_server, tool_choice={"type": "function", "function": {"name": "search"}})()
    assert len(model_server.requests) == 3
