"""Budgets in a real Redis, and one budget under a fleet of processes in each store."""

import os
import signal
import threading
import time
from contextlib import ExitStack

import pytest
import redis

from runspan import Budget, RunLimitExceeded, Tracer
from tests.e2e import servers
from tests.support import programs
from tests.support.budgets import CALL_COST, EveryStore, Slow, under
from tests.support.forms import GPT
from tests.support.model_server import chat_completion

ALLOWED_CALLS = 120
CAP = (ALLOWED_CALLS - 0.5) * CALL_COST
WORKER = f"""
    import asyncio, os, sys, openai, runspan

    client = openai.AsyncOpenAI(max_retries=0)
    limits = runspan.RunLimits(budgets=[runspan.Budget("fleet", max_cost_usd={CAP})])

    async def request():
        while True:
            try:
                with runspan.run("request", limits=limits):
                    return await client.chat.completions.create(
                        **{GPT}, max_tokens=20, user=str(os.getpid())
                    )
            except runspan.RunLimitExceeded as refusal:
                if refusal.limit != "budgets":
                    return
                await asyncio.sleep(0.1)

    async def main():
        await asyncio.gather(*[request() for _ in range(25)])

    runspan.init(exporters=[])
    print("ready", flush=True)
    sys.stdin.readline()
    asyncio.run(main())
    sys.stdin.read()
"""


@pytest.fixture
def server(tmp_path):
    with servers.redis(tmp_path) as server:
        yield server


class TestRedis(EveryStore):
    @pytest.fixture
    def url(self, server):
        return server.url


@pytest.fixture(params=["SQLite", "Redis"])
def url(request, tmp_path):
    if request.param == "Redis":
        return request.getfixturevalue("server").url
    return f"sqlite:///{tmp_path}/budgets.db"


def fleet(stack, url, model_server):
    """Eight processes of 25 calls at once, which all start together."""
    variables = {"OPENAI_BASE_URL": f"{model_server.url}/v1", "OPENAI_API_KEY": "x"}
    program, variables["RUNSPAN_BUDGET_URL"] = programs.write(WORKER), url
    workers = [
        stack.enter_context(programs.started(program, variables=variables)) for _ in range(8)
    ]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 8
    for worker in workers:
        print(file=worker.stdin, flush=True)
    return workers


def finish(workers):
    assert [worker.communicate(timeout=120)[1] for worker in workers] == [""] * len(workers)


def assert_books_are_right(url, model_server):
    use = Budget("fleet", url=url).used()
    assert len(model_server.requests) == ALLOWED_CALLS
    assert use[:4] == (pytest.approx(ALLOWED_CALLS * CALL_COST), ALLOWED_CALLS * 120, 120, False)


def test_a_fleet_ends_within_one_call_of_the_cap(url, model_server):
    model_server.replies(reply := Slow())
    with ExitStack() as stack:
        finish(fleet(stack, url, model_server))
    assert_books_are_right(url, model_server)
    assert reply.most_at_once > 8


def test_a_killed_workers_reservations_lapse(url, model_server):
    lock, victims, unanswered = threading.Lock(), [], []

    def reply(request):
        with lock:
            pid = int(request.json()["user"])
            victims[:] = victims or [pid]
        if pid != victims[0]:
            return chat_completion()
        unanswered.append(request)
        time.sleep(0.5)
        os.kill(pid, signal.SIGKILL)

    model_server.replies(reply)
    with ExitStack() as stack:
        workers = fleet(stack, url, model_server)
        servers.wait_for(lambda: victims, "the first call")
        finish([worker for worker in workers if worker.pid != victims[0]])

    use = Budget("fleet", url=url).used()
    assert len(model_server.requests) - len(unanswered) == ALLOWED_CALLS
    assert (use.tokens, use.partial) == (ALLOWED_CALLS * 120, True)
    assert use.llm_calls == len(model_server.requests)


def test_a_fleet_outlasts_a_restart_of_redis(model_server, tmp_path):
    model_server.replies(Slow(0.1))
    with ExitStack() as stack:
        with servers.redis(tmp_path) as server:
            workers = fleet(stack, server.url, model_server)
            servers.wait_for(lambda: len(model_server.requests) > 30, "some calls")
        assert len(model_server.requests) < ALLOWED_CALLS
        time.sleep(1)
        with servers.redis(tmp_path, server.port):
            finish(workers)
            assert_books_are_right(server.url, model_server)


def test_a_flush_waits_for_a_redis_that_is_restarting(model_server, tmp_path):
    with ExitStack() as first, ExitStack() as second:
        server = first.enter_context(servers.redis(tmp_path))
        model_server.replies(lambda _: first.close() or chat_completion())
        with under(budget := Budget("user", url=server.url)):
            model_server.openai().chat.completions.create(**GPT)
        restart = threading.Timer(0.5, second.enter_context, [servers.redis(tmp_path, server.port)])
        restart.start()
        landed = Tracer().flush(timeout=60)
        restart.join()
        assert landed and budget.used()[1:4] == (120, 1, False)


def test_a_redis_that_hangs_refuses_the_call_which_then_counts_for_nothing(server, model_server):
    create, budget = model_server.openai().chat.completions.create, Budget("user", url=server.url)
    with under(budget):
        create(**GPT)
        os.kill(server.pid, signal.SIGSTOP)
        try:
            with pytest.raises(RunLimitExceeded, match="cannot be checked"):
                create(**GPT)
        finally:
            os.kill(server.pid, signal.SIGCONT)
        create(**GPT)
    assert budget.used()[1:4] == (240, 2, False)


def test_a_long_call_keeps_its_reservation(server, model_server):
    client, budget = redis.Redis.from_url(server.url), Budget("user", url=server.url)

    def lapses_at():
        return client.zrange("runspan:1:holds:ever/user", 0, 0, withscores=True)[0][1]

    def reply(_request):
        first = lapses_at()
        servers.wait_for(lambda: lapses_at() > first, "a renewal")
        return chat_completion()

    model_server.replies(reply)
    with under(budget):
        assert model_server.openai().chat.completions.create(**GPT).choices


def test_a_call_takes_two_round_trips(server, model_server):
    client, create = redis.Redis.from_url(server.url), model_server.openai().chat.completions.create
    budgets = [Budget(key, max_cost_usd=5, per="day", url=server.url) for key in "abc"]
    with under(*budgets):
        create(**GPT)
        before = client.info("stats")["total_reads_processed"]
        for _ in range(10):
            create(**GPT)
        assert client.info("stats")["total_reads_processed"] - before - 1 == 20
