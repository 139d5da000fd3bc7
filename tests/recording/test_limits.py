import asyncio
import gc
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import openai
import pytest

import runspan
from runspan import RunCancelled, RunLimitExceeded, RunLimits
from runspan.budget import ledger
from tests.support.model_server import Reply, chat_completion, chat_stream
from tests.support.provider_replies import response

ASK = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
CALL_COST = 0.000027  # the fake's 100 tokens in and 20 out


@pytest.fixture(params=["tracer", "no tracer", "SDK disabled"])
def any_setup(request, monkeypatch):
    if request.param == "SDK disabled":
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    if request.param != "no tracer":
        runspan.init()


@pytest.fixture
def ask(model_server):
    with model_server.openai(max_retries=3) as client:
        yield lambda **options: client.chat.completions.create(**ASK | options)


@runspan.tool
def search():
    return "nothing"


def run_away(limits, turn, stop=RunLimitExceeded):
    with pytest.raises(stop) as caught, runspan.run("loop", limits=limits):
        for _ in range(30):
            turn()
    return caught.value


@pytest.mark.parametrize(
    ("limit", "allowed", "used", "requests"),
    [
        ("max_llm_calls", 3, 3, 3),
        ("max_llm_calls", 0, 0, 0),
        ("max_tool_calls", 2, 2, 3),
        ("max_tokens", 300, 360, 3),
        ("max_tokens", 240, 240, 2),
        ("max_cost_usd", 0.00006, 0.000081, 3),
    ],
)
def test_each_limit_stops_a_runaway_loop(
    any_setup, model_server, ask, limit, allowed, used, requests
):
    error = run_away(RunLimits(**{limit: allowed}), lambda: (ask(), search()))
    assert (error.limit, error.allowed, error.used) == (limit, allowed, used)
    assert len(model_server.requests) == requests


def test_the_error_names_the_limit_and_the_figures(tracer, ask):
    error = run_away(RunLimits(max_cost_usd=0.00006), ask)
    assert str(error) == "run 'loop' hit its limit max_cost_usd=0.00006: 0.000081 used"
    assert tracer.events[-1]["type"] == "run_error"
    assert tracer.events[-1]["message"] == str(error)


def test_a_deadline_stops_a_runaway_loop(any_setup, model_server, ask, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 4.0 * len(model_server.requests))
    monkeypatch.setattr(ledger, "time", clock)
    error = run_away(RunLimits(deadline_seconds=10), ask)
    assert str(error) == "run 'loop' hit its limit deadline_seconds=10: 12 used"
    assert len(model_server.requests) == 3


def test_a_deadline_stops_a_tool():
    error = run_away(RunLimits(deadline_seconds=0.01), lambda: (time.sleep(0.02), search()))
    assert error.limit == "deadline_seconds"


@pytest.mark.parametrize("kind", [threading.Event, asyncio.Event])
@pytest.mark.parametrize("as_function", [False, True])
def test_cancel_stops_a_runaway_loop(model_server, ask, kind, as_function):
    flag = kind()
    limits = RunLimits(cancel=flag.is_set if as_function else flag)
    error = run_away(limits, lambda: (ask(), flag.set()), RunCancelled)
    assert str(error) == "run 'loop' was cancelled"
    assert len(model_server.requests) == 1


def test_a_cancel_function_that_raises_stops_the_run():
    error = run_away(RunLimits(cancel=lambda: 1 / 0), search, RunCancelled)
    assert isinstance(error.__cause__, ZeroDivisionError)


def race(turn, count=64):
    """How many of `count` threads, let go at once, were refused."""
    barrier, refused = threading.Barrier(count), []

    def work():
        barrier.wait()
        try:
            turn()
        except RunLimitExceeded as error:
            refused.append(error)

    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(refused)


def test_64_threads_make_exactly_10_requests(any_setup, model_server, ask):
    with runspan.run("crowd", limits=RunLimits(max_llm_calls=10)) as run:
        assert race(ask) == 54
    assert len(model_server.requests) == 10
    assert run.usage.total_tokens == 1200


def test_64_threads_make_exactly_10_tool_calls():
    with runspan.run("crowd", limits=RunLimits(max_tool_calls=10)):
        assert race(search) == 54


def test_a_token_cap_overshoots_by_the_calls_in_flight_at_most(model_server, ask):
    with runspan.run("pool", limits=RunLimits(max_tokens=600)), ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(ask) for _ in range(40)]
    assert 5 <= len(model_server.requests) <= 5 + 3
    assert sum(job.exception() is None for job in jobs) == len(model_server.requests)


def test_tasks_share_their_runs_limits(model_server):
    async def main():
        async with (
            model_server.openai(asynchronous=True) as client,
            runspan.run("tasks", limits=RunLimits(max_llm_calls=5)),
        ):
            calls = [client.chat.completions.create(**ASK) for _ in range(20)]
            return await asyncio.gather(*calls, return_exceptions=True)

    assert sum(isinstance(each, RunLimitExceeded) for each in asyncio.run(main())) == 15
    assert len(model_server.requests) == 5


def test_a_nested_run_is_bound_by_every_run_above(any_setup, model_server, ask):
    @runspan.run("helper", limits=RunLimits(max_llm_calls=100))
    def helper():
        with runspan.run("innermost"):
            ask()

    assert "run 'loop'" in str(run_away(RunLimits(max_tokens=240), helper))
    assert len(model_server.requests) == 2


def test_a_nested_runs_limit_is_its_own_and_a_refused_call_is_not_counted(model_server, ask):
    with runspan.run("outer", limits=RunLimits(max_llm_calls=3)) as outer:
        run_away(RunLimits(max_llm_calls=2), ask)
        ask()
    assert outer.cost_usd == pytest.approx(3 * CALL_COST)


def test_suppressed_calls_count(tracer, model_server, ask):
    def quietly():
        with runspan.suppress():
            ask()

    run_away(RunLimits(max_tokens=240), quietly)
    assert len(model_server.requests) == 2


def test_streams_count_by_their_usage(any_setup, model_server, ask):
    model_server.replies(chat_stream())
    assert run_away(RunLimits(max_tokens=300), lambda: list(ask(stream=True))).used == 360


@pytest.mark.parametrize("limits", [RunLimits(max_tokens=1200), RunLimits(max_cost_usd=0.0005)])
def test_a_stream_without_usage_counts_four_bytes_a_token(any_setup, model_server, ask, limits):
    model_server.replies(chat_stream(["x" * 1000] * 2, usage=None))
    run_away(limits, lambda: list(ask(stream=True)))
    assert len(model_server.requests) == (3 if limits.max_tokens else 2)
    assert "stream_options" not in model_server.requests[0].json()


def test_an_estimate_is_never_reported_as_usage(model_server, ask):
    model_server.replies(chat_stream(usage=None))
    with runspan.run("one", limits=RunLimits(max_tokens=1000)) as run:
        list(ask(stream=True))
    assert (run.usage.total_tokens, run.usage.partial, run.cost_usd) == (None, True, None)


@pytest.mark.parametrize("leave", [lambda stream: stream.close(), next, lambda stream: None])
def test_a_stream_left_early_counts_its_prompt(model_server, ask, leave):
    model_server.replies(chat_stream())
    long = [{"role": "user", "content": "x" * 2000}]
    run_away(RunLimits(max_tokens=1200), lambda: leave(ask(stream=True, messages=long)))
    assert len(model_server.requests) == 3


@pytest.mark.parametrize("limits", [RunLimits(max_tokens=1200), RunLimits(max_cost_usd=0.0002)])
def test_a_stream_that_stays_open_counts_its_prompt(model_server, ask, limits):
    model_server.replies(chat_stream())
    long = [{"role": "user", "content": "x" * 2000}]
    with ExitStack() as kept:
        run_away(limits, lambda: kept.enter_context(ask(stream=True, messages=long)))
    assert len(model_server.requests) == 3


def test_a_reply_without_usage_counts_by_estimate(model_server, ask):
    model_server.replies(chat_completion("x" * 2000, usage=None))
    run_away(RunLimits(max_tokens=1200), ask)
    assert len(model_server.requests) == 3


def test_a_cost_cap_refuses_an_unpriced_model_and_says_how_to_price_it(
    any_setup, model_server, ask
):
    model_server.replies(chat_completion(model="ours-7b"))
    error = run_away(RunLimits(max_cost_usd=1), lambda: ask(model="ours-7b"))
    assert "runspan.init(prices={'ours-7b': {'input_per_million'" in str(error)
    assert not model_server.requests

    runspan.init(prices={"ours-7b": {"input_per_million": 5000, "output_per_million": 0}})
    assert run_away(RunLimits(max_cost_usd=1), lambda: ask(model="ours-7b")).used == 1


def test_an_sdks_retries_are_one_call_and_never_retry_a_limit(model_server, ask):
    busy = Reply({"error": {}}, 429, {"retry-after-ms": "1"})
    model_server.replies(busy, busy, chat_completion())
    run_away(RunLimits(max_llm_calls=1), ask)
    assert len(model_server.requests) == 3


def test_failed_calls_count_as_calls(model_server, ask):
    model_server.replies(Reply({"error": {}}, 400))

    def persist():
        with pytest.raises(openai.BadRequestError):
            ask()

    run_away(RunLimits(max_llm_calls=2), persist)
    assert len(model_server.requests) == 2


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        (RunLimits(max_llm_calls=2), 2),
        (RunLimits(max_tokens=5000), 3),
        (RunLimits(max_cost_usd=0.002), 3),
    ],
)
def test_a_hand_made_model_step_without_usage_counts_1000_tokens_each_way(any_setup, limits, steps):
    made = []

    def turn():
        with runspan.step("llm_call", model="gpt-4o-mini"):
            made.append(1)

    run_away(limits, turn)
    assert len(made) == steps


def test_an_emitted_total_counts_in_full(tracer, ask):
    event = {"type": "llm_call", "usage": {"total_tokens": 50_000}}
    assert (
        run_away(RunLimits(max_tokens=10_000), lambda: (tracer.emit(event), ask())).used == 50_000
    )


def test_a_cost_cap_stops_after_a_call_whose_cost_cannot_be_known(tracer, model_server, ask):
    event = {"type": "llm_call", "model": "ours-7b", "usage": {"prompt_tokens": 9}}
    error = run_away(RunLimits(max_cost_usd=1), lambda: (tracer.emit(event), ask()))
    assert "the cost of an earlier call is unknown" in str(error)
    assert not model_server.requests


def test_limits_end_with_their_run(model_server, ask):
    run_away(RunLimits(max_llm_calls=0), ask)
    assert ask().choices[0].message.content == "Hello"


def test_init_without_instrumenting_is_respected(ask):
    runspan.init(instrument=False)
    with runspan.run("blind", limits=RunLimits(max_llm_calls=0)) as run:
        ask()
    assert run.events == []


@pytest.mark.parametrize(
    "given",
    [
        {"max_llm_calls": -1},
        {"max_llm_calls": True},
        {"max_tokens": 1.5},
        {"max_cost_usd": "0.5"},
        {"deadline_seconds": math.nan},
        {"cancel": True},
        {"cancel": asyncio.sleep},
    ],
)
def test_a_bad_limit_is_refused_by_name(given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given))):
        RunLimits(**given)


def test_a_background_response_counts_1000_tokens_out(model_server):
    model_server.replies(response(status="queued", output=[], usage=None))
    with pytest.raises(RunLimitExceeded), runspan.run("job", limits=RunLimits(max_tokens=1000)):
        for _ in range(2):
            model_server.openai().responses.create(model="gpt-4o-mini", input="a", background=True)
    assert len(model_server.requests) == 1


def test_a_stream_dropped_because_of_a_limit_still_ends(tracer, model_server):
    def open_two():
        create = model_server.openai().chat.completions.create
        first = create(model="gpt-4o-mini", messages=[], stream=True)
        return first, create(model="gpt-4o-mini", messages=[], stream=True)

    model_server.replies(chat_stream())
    with suppress(RunLimitExceeded), runspan.run("job", limits=RunLimits(max_llm_calls=1)) as run:
        open_two()
    gc.collect()
    assert [event.get("status") for event in run.events if "model" in event] == ["interrupted"]
