"""A cap is passed by one call at most, however the calls overlap."""

import asyncio
import multiprocessing
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
import trio

import runspan
from runspan import RunCancelled, RunLimitExceeded
from runspan.budget import ticket
from tests.support.agent_scene import limited
from tests.support.budgets import CALL_COST, Slow
from tests.support.forms import GPT
from tests.support.model_server import chat_completion, chat_stream
from tests.support.provider_forms import FORMS

pytestmark = pytest.mark.usefixtures("tracer")
CAPS = [{"max_cost_usd": 4.5 * CALL_COST}, {"max_tokens": 500}]


def gather(server, count, **options):
    async def burst():
        create = server.openai(asynchronous=True).chat.completions.create
        calls = [create(**GPT, **options, user=str(number)) for number in range(count)]
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(burst())


@pytest.mark.parametrize("stated", [{}, {"max_tokens": 20}, {"max_tokens": 10**6}])
@pytest.mark.parametrize("cap", CAPS)
def test_the_same_tasks_pass_as_one_at_a_time(model_server, cap, stated):
    model_server.replies(Slow(0.01))
    with limited(**cap) as run:
        results = gather(model_server, 50, **stated)

    assert [type(each) is RunLimitExceeded for each in results] == [False] * 5 + [True] * 45
    assert (run.usage.total_tokens, run.usage.partial) == (600, False)
    assert [event["type"] for event in run.events] == ["llm_call"] * 5 + ["limit_hit"] * 45


@pytest.mark.parametrize("cap", CAPS)
def test_and_so_do_threads(model_server, cap):
    model_server.replies(Slow(0.01))
    create = model_server.openai().chat.completions.create
    with limited(**cap), ThreadPoolExecutor(32) as pool:
        jobs = [pool.submit(create, **GPT) for _ in range(32)]
    assert (sum(job.exception() is None for job in jobs), len(model_server.requests)) == (5, 5)


def test_and_trio(model_server):
    async def ask(client):
        with suppress(RunLimitExceeded):
            await client.post(f"{model_server.url}/v1/chat/completions", json=GPT)

    async def burst():
        async with httpx.AsyncClient() as client, trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(ask, client)

    with limited(max_tokens=500):
        trio.run(burst)
    assert len(model_server.requests) == 5


@pytest.mark.parametrize("name", ["Anthropic messages", "Gemini", "ollama chat"])
def test_and_streams_of_other_clients(model_server, name):
    form = FORMS[f"{name} streamed async"]
    model_server.replies(form.reply)

    async def burst():
        client = form.connect(model_server.url)
        await asyncio.gather(*[form.use(client) for _ in range(12)], return_exceptions=True)

    with limited(max_tokens=500):
        asyncio.run(burst())
    assert len(model_server.requests) == 5


def test_and_steps_of_ones_own():
    async def ask():
        async with runspan.step("llm_call", model="gpt-4o-mini") as step:
            await asyncio.sleep(0.001)
            step["usage"] = {"input_tokens": 100, "output_tokens": 20}

    async def burst():
        await asyncio.gather(*[ask() for _ in range(12)], return_exceptions=True)

    with limited(max_tokens=500) as run:
        asyncio.run(burst())
    assert run.usage.total_tokens == 600


def test_far_from_the_cap_nothing_waits(model_server):
    together = threading.Barrier(30, timeout=30)
    model_server.replies(lambda _: (together.wait(), chat_completion())[1])
    with limited(max_cost_usd=1, max_tokens=10**6):
        assert not any(isinstance(each, Exception) for each in gather(model_server, 30))


def test_calls_that_spend_more_than_they_show_are_reserved_for_next_time(model_server):
    usage = {"prompt_tokens": 50_000, "completion_tokens": 10}
    model_server.replies(chat_completion(model="gpt-4.1-nano", usage=usage))
    with limited(max_tokens=150_000):
        model_server.openai().chat.completions.create(**GPT | {"model": "own"}, max_tokens=10)

        async def burst():
            create = model_server.openai(asynchronous=True).chat.completions.create
            calls = [create(**GPT | {"model": "own"}, max_tokens=10) for _ in range(20)]
            await asyncio.gather(*calls, return_exceptions=True)

        asyncio.run(burst())
    assert len(model_server.requests) == 3


class Held:
    """A reply that is not given until it is released."""

    def __init__(self):
        self.arrived, self._released = threading.Event(), threading.Event()

    def __call__(self, _request):
        self.arrived.set()
        self._released.wait(30)
        return chat_completion()

    def release(self):
        self._released.set()


def behind_a_held_call(server, then):
    """Runs `then(create)` while one call is in flight, and lets that end only afterwards."""
    server.replies(held := Held(), chat_completion())

    async def main():
        create = server.openai(asynchronous=True).chat.completions.create
        first = asyncio.ensure_future(create(**GPT))
        await asyncio.to_thread(held.arrived.wait)
        try:
            return await then(create)
        finally:
            held.release()
            await first

    return asyncio.run(main())


def test_a_waiting_call_leaves_the_loop_free_and_may_be_cancelled(model_server):
    async def give_up(create):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(create(**GPT), 0.1)

    with limited(max_tokens=500, max_llm_calls=2):
        behind_a_held_call(model_server, give_up)
        model_server.openai().chat.completions.create(**GPT)
    assert len(model_server.requests) == 2


def test_the_runs_cancel_reaches_a_waiting_call(model_server):
    stop = threading.Event()

    async def cancel(create):
        asyncio.get_running_loop().call_later(0.05, stop.set)
        with pytest.raises(RunCancelled):
            await create(**GPT)

    with limited(max_tokens=500, cancel=stop):
        behind_a_held_call(model_server, cancel)


def test_a_blocking_call_does_not_wait_for_tasks_that_it_holds_up(model_server):
    async def block(_create):
        return model_server.openai().chat.completions.create(**GPT)

    with limited(max_tokens=500):
        assert behind_a_held_call(model_server, block).choices


def test_a_call_does_not_wait_for_one_that_it_is_part_of(model_server):
    create = model_server.openai().chat.completions.create
    with limited(max_tokens=500), runspan.step("llm_call", model="gpt-4o-mini"):
        create(**GPT)
        (thread := threading.Thread(target=create, kwargs=GPT)).start()
        thread.join()
    assert len(model_server.requests) == 2


def test_nor_for_a_stream_that_nobody_reads(model_server, monkeypatch):
    monkeypatch.setattr(ticket, "UNREAD_SECONDS", 0.01)
    model_server.replies(chat_stream(), chat_completion())
    create = model_server.openai().chat.completions.create
    with limited(max_tokens=500) as run, ThreadPoolExecutor(1) as pool:
        stream = pool.submit(create, **GPT, stream=True, max_tokens=10**5).result()
        create(**GPT)
        list(stream)
    assert (run.usage.total_tokens, run.usage.partial) == (240, False)


def test_but_it_does_for_one_whose_model_is_thinking(model_server, monkeypatch):
    monkeypatch.setattr(ticket, "UNREAD_SECONDS", 0.05)
    is_thinking = threading.Event()

    def slowly():
        first, *rest = chat_stream().body
        yield first
        is_thinking.wait(30)
        time.sleep(0.3)
        yield from rest

    def read():
        for _ in create(**GPT, stream=True):
            is_thinking.set()

    model_server.replies(chat_stream()._replace(body=slowly()))
    create = model_server.openai().chat.completions.create
    with limited(max_tokens=100), ThreadPoolExecutor(1) as pool:
        pool.submit(read)
        is_thinking.wait(30)
        with pytest.raises(RunLimitExceeded):
            create(**GPT)


def test_a_blocking_call_passes_the_tasks_in_line_that_it_holds_up(model_server):
    async def block(create):
        waiting = asyncio.ensure_future(create(**GPT))
        await asyncio.sleep(0.05)
        model_server.openai().chat.completions.create(**GPT)
        waiting.cancel()

    with limited(max_tokens=500):
        behind_a_held_call(model_server, block)
    assert len(model_server.requests) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_calls(model_server):
    model_server.replies(chat_stream(), chat_completion())

    def ask(**options):
        return model_server.openai().chat.completions.create(**GPT, **options)

    with limited(max_tokens=500), ask(stream=True):
        (child := multiprocessing.get_context("fork").Process(target=ask)).start()
        child.join(60)
    assert child.exitcode == 0


def test_a_provider_that_cannot_be_reached_spends_nothing():
    with socket.socket() as closed, limited(max_tokens=10) as run:
        closed.bind(("127.0.0.1", 0))
        for _ in range(3):
            with pytest.raises(httpx.ConnectError):
                url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1/chat/completions"
                httpx.post(url, json=GPT | {"model": "gpt-5"})
    assert (run.usage.total_tokens, run.cost_partial) == (0, False)
