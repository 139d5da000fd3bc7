"""Work that goes on somewhere else than where it was asked for."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import pytest
from opentelemetry import trace

import runspan


def test_a_plain_function_that_returns_a_coroutine_is_traced_until_that_ends(tracer):
    async def fail():
        raise ValueError(runspan.current_run_id())

    lookup = runspan.tool(lambda: fail(), name="lookup")
    answer = runspan.run("answer")(lambda: lookup())
    with pytest.raises(ValueError) as raised:
        asyncio.run(answer())
    lookup().close()

    failed, run_error, closed = tracer.events
    assert (failed["status"], failed["run_id"]) == ("error", str(raised.value))
    assert (run_error["type"], closed["status"]) == ("run_error", "interrupted")


def test_one_step_block_may_be_open_in_several_tasks(tracer):
    block = runspan.step("search")

    async def search(number):
        async with block:
            await asyncio.sleep(0)
            block.set(number=number)

    async def main():
        await asyncio.gather(*map(search, range(3)))

    asyncio.run(main())
    assert [event["number"] for event in tracer.events] == [0, 1, 2]


def test_a_thread_is_suppressed_while_the_block_that_started_it_is_open(tracer):
    barrier = threading.Barrier(2, timeout=10)

    def work():
        tracer.emit({"type": "during"})
        barrier.wait()
        barrier.wait()
        tracer.emit({"type": "after"})

    with runspan.suppress():
        (thread := threading.Thread(target=work)).start()
        barrier.wait()
    barrier.wait()
    thread.join()
    assert [event["type"] for event in tracer.events] == ["after"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_pooled_processes_do_not_stay_in_the_run_that_forked_them(tracer):
    fork = multiprocessing.get_context("fork")
    with ExitStack() as pools:
        with runspan.run("first"):
            pool = pools.enter_context(fork.Pool(1))
            executor = pools.enter_context(ProcessPoolExecutor(1, fork))
            executor.submit(int).result()
        assert pool.apply(runspan.current_run_id) is None
        assert executor.submit(runspan.current_run_id).result() is None


def test_a_span_keeps_the_name_that_the_application_gives_it(backend):
    with runspan.init().run("support"):
        trace.get_current_span().update_name("renamed")
    assert [span.name for span in backend.spans] == ["renamed"]
