"""A run's limits bind its own work, and nobody else's."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.pool import ThreadPool

import pytest

import runspan
from runspan import RunLimitExceeded, RunLimits
from tests.support.agent_scene import Spans, limited
from tests.support.forms import GPT

pytestmark = pytest.mark.usefixtures("tracer")
ONE_CALL = RunLimits(max_llm_calls=1)


@pytest.fixture
def ask(model_server):
    client = model_server.openai()
    return lambda *_: client.chat.completions.create(**GPT)


def first_users_run():
    return runspan.run("first", limits=ONE_CALL, user_id="ann", scope="tenant-a")


def test_a_task_leaves_the_run_when_that_ends(tracer, ask):
    async def later(go):
        with runspan.step("waiting"):
            await go.wait()
            ask(), ask()
            return runspan.current_scope(), runspan.current_run_id()

    async def main():
        with runspan.run("service", scope="all") as service:
            with first_users_run() as first:
                task = asyncio.create_task(later(go := asyncio.Event()))
                await asyncio.sleep(0)
            go.set()
            assert await task == ("all", service.run_id)
        return first, service

    first, service = asyncio.run(main())
    assert (first.usage.total_tokens, service.usage.total_tokens) == (0, 240)
    assert not any("user.id" in span.attributes for span in service.spans)


def test_but_stays_suppressed(tracer, ask):
    async def later():
        ask()

    async def main():
        with first_users_run(), runspan.suppress():
            task = asyncio.create_task(later())
        await task

    asyncio.run(main())
    assert tracer.events == []


def test_a_call_in_flight_is_still_its_runs(model_server):
    async def main():
        with first_users_run() as run:
            create = model_server.openai(asynchronous=True).chat.completions.create
            task = asyncio.ensure_future(create(**GPT))
            await asyncio.sleep(0)
        await task
        return run

    assert asyncio.run(main()).usage.total_tokens == 120


@contextmanager
def worker(daemon):
    """A thread that starts now, and does each job that the yielded function is given."""
    jobs, results = queue.SimpleQueue(), queue.SimpleQueue()

    def serve():
        for job in iter(jobs.get, None):
            try:
                results.put(job())
            except Exception as error:
                results.put(error)

    threading.Thread(target=serve, daemon=daemon).start()
    yield lambda job: (jobs.put(job), results.get())[1]
    jobs.put(None)


@pytest.mark.parametrize(
    ("daemon", "options", "is_free"),
    [(True, {}, True), (False, {"user_id": "bob"}, True), (False, {}, False)],
    ids=["a daemon", "another user's", "a helper of the run's own"],
)
def test_a_job_with_a_run_of_its_own_on_a_worker_thread(ask, daemon, options, is_free):
    @runspan.run("job", **options)
    def job():
        return ask() and runspan.current_scope()

    with first_users_run() as first, worker(daemon) as do:
        ask()
        outcome = do(job)
    assert outcome is None if is_free else isinstance(outcome, RunLimitExceeded)
    assert first.usage.total_tokens == 120


def test_another_users_run_in_a_task_is_not_nested_but_in_the_same_task_it_is(ask):
    async def job():
        with runspan.run("job", user_id="bob") as run:
            ask()
        return run.spans[-1].attributes.get("runspan.parent_run_id")

    async def main():
        with first_users_run():
            ask()
            assert await asyncio.create_task(job()) is None
            with pytest.raises(RunLimitExceeded):
                await job()

    asyncio.run(main())


def test_a_run_in_a_task_is_free_once_the_run_that_started_it_has_ended(ask):
    async def job(go):
        with runspan.run("job") as run:
            await go.wait()
            ask(), ask()
        return run

    async def main():
        with limited(max_llm_calls=9) as service:
            with first_users_run() as first:
                task = asyncio.create_task(job(go := asyncio.Event()))
                await asyncio.sleep(0)
            go.set()
            return [run.usage.total_tokens for run in (await task, first, service)]

    assert asyncio.run(main()) == [240, 0, 240]


@pytest.mark.parametrize("decorate", [runspan.tool, runspan.run("nested")])
def test_a_stream_that_outlives_the_run_stays_under_it(ask, decorate):
    @decorate
    def words():
        yield "first"
        with runspan.step("writing"):
            yield ask()
            yield ask()

    with first_users_run() as run:
        next(stream := words())
    with pytest.raises(RunLimitExceeded):
        list(stream)
    assert run.usage.total_tokens == 120


def test_so_does_a_pools_job(ask):
    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with first_users_run():
            job = pool.submit(lambda: ended.wait() and ask() and ask())
        ended.set()
    assert isinstance(job.exception(), RunLimitExceeded)


POOL_CALLS = {
    "map": lambda pool, job: pool.map(job, range(5)),
    "by keyword": lambda pool, job: pool.map(func=job, iterable=range(5)),
    "starmap_async": lambda pool, job: pool.starmap_async(job, [()] * 5).get(),
    "imap": lambda pool, job: list(pool.imap(job, range(5), 2)),
    "apply": lambda pool, job: [pool.apply(job) for _ in range(5)],
}


@pytest.mark.parametrize("way", POOL_CALLS)
def test_a_thread_pool_made_earlier(model_server, ask, way):
    with ThreadPool(2) as pool:
        with first_users_run():
            with pytest.raises(RunLimitExceeded):
                POOL_CALLS[way](pool, ask)
            pool.map(id, range(9))
        assert pool.apply(runspan.current_scope) is None
    assert len(model_server.requests) == 1


def starlette_app(body):
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    (app := FastAPI()).get("/")(first_users_run()(lambda: StreamingResponse(body())))
    return lambda: TestClient(app).get("/").content


def flask_app(shape):
    def make(body):
        import flask

        (app := flask.Flask("app")).get("/")(first_users_run()(lambda: shape(flask, body())))
        return lambda: app.test_client().get("/").data

    return make


def django_view(body):
    from django.conf import settings
    from django.http import StreamingHttpResponse

    settings.configured or settings.configure()
    return lambda: b"".join(first_users_run()(lambda: StreamingHttpResponse(body()))())


@pytest.mark.parametrize(
    "serve",
    [
        starlette_app,
        flask_app(lambda flask, body: flask.Response(body)),
        flask_app(lambda flask, body: body),
        flask_app(lambda flask, body: (flask.stream_with_context(body), 200)),
        django_view,
    ],
)
def test_the_body_that_a_decorated_endpoint_returns(model_server, tracer, ask, serve):
    def body():
        for _ in range(3):
            try:
                yield ask().choices[0].message.content.encode()
            except RunLimitExceeded:
                yield b" no more"

    assert serve(body)() == b"Hello no more no more"
    assert len({event["run_id"] for event in tracer.events}) == 1
    assert runspan.current_run_id() is None


def test_a_body_that_is_never_sent_ends_its_run():
    runspan.init(exporters=[spans := Spans()])
    runspan.run("endpoint")(lambda: (word for word in "ab"))()
    assert spans.outline() == ["invoke_agent endpoint [interrupted]"]


@pytest.mark.parametrize("is_caught_inside", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_the_rest_of_a_gather_stays_refused_but_a_worker_is_free(
    model_server, nested, is_caught_inside
):
    create = model_server.openai(asynchronous=True).chat.completions.create

    async def branch(turn):
        with runspan.run("branch") if nested else nullcontext():
            async with turn:
                for _ in range(3):
                    await asyncio.ensure_future(create(**GPT))

    async def serve(go):
        await go.wait()
        return await create(**GPT)

    async def main():
        turn, go = asyncio.Semaphore(2), asyncio.Event()
        with suppress(RunLimitExceeded), limited(max_llm_calls=5):
            worker = asyncio.create_task(serve(go))
            with suppress(RunLimitExceeded) if is_caught_inside else nullcontext():
                await asyncio.gather(*[branch(turn) for _ in range(10)])
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task(), worker})
        assert len(model_server.requests) == 5
        go.set()
        assert await worker

    asyncio.run(main())


def test_a_thread_that_only_inherits_being_a_daemon_is_a_helper(ask):
    def endpoint():
        with first_users_run(), worker(daemon=None) as do:
            return ask() and do(runspan.run("helper")(ask))

    with worker(daemon=True) as do:
        assert isinstance(do(endpoint), RunLimitExceeded)
