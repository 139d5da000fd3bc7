"""Nothing grows, and nothing deadlocks. Memory is counted in Python's live blocks."""

import json

import pytest

from tests.support.model_server import chat_stream
from tests.support.programs import EVERY_SINK, jsonl_events, query, run, sqlite_events, stored_names
from tests.support.receivers import HttpReceiver

MEASURE = """
    import gc, json, os, sys, threading, time, runspan
    def measure(tracer, rounds, each, work):
        samples = []
        for _ in range(rounds):
            started = time.thread_time()
            for n in range(each):
                work(n)
            seconds = time.thread_time() - started
            assert tracer.flush(60)
            gc.collect()
            samples.append((sys.getallocatedblocks(), seconds))
        print(json.dumps(samples))
"""


def assert_level(result, per_round):
    """From the third round on, less than a tenth of a block stays for each unit of work."""
    blocks, seconds = zip(*json.loads(result.stdout), strict=True)
    assert blocks[-1] - blocks[2] < per_round * (len(blocks) - 3) / 10, blocks
    assert min(seconds[-3:]) < 2 * min(seconds[:3]), seconds
    assert result.stderr == ""


def test_200_000_runs():
    program = """
        store = runspan.SpanStore(max_bytes=2**24)
        tracer = runspan.init(exporters=[runspan.MemoryExporter(), store])
        def work(n):
            with runspan.run("support", user_id=f"user {time.time_ns()}"):
                pass
        measure(tracer, 10, 20_000, work)
    """
    assert_level(run(MEASURE, program, timeout=200), 20_000)
    assert query(".runspan/spans.db", "PRAGMA page_count")[0] * 4096 <= 2**24


def test_one_run_of_100_000_steps():
    program = """
        tracer = runspan.init()
        @runspan.tool
        def lookup(n):
            return n
        with runspan.run("support"):
            measure(tracer, 10, 10_000, lookup)
    """
    assert_level(run(MEASURE, program, timeout=200), 10_000)
    assert len(stored_names()) == 100_001


def test_20_000_calls_of_which_a_tenth_are_abandoned_streams(model_server):
    model_server.replies(chat_stream())
    program = f"""
        import openai
        tracer = runspan.init(exporters=[runspan.MemoryExporter(max_events=100)])
        client = openai.OpenAI(base_url="{model_server.url}/v1", api_key="x")
        def work(n):
            if n % 10:
                tracer.emit(dict(type="llm_call", model="gpt-4o-mini", usage=dict(prompt_tokens=n)))
            else:
                next(client.chat.completions.create(model="gpt-4o-mini", messages=[], stream=True))
        measure(tracer, 10, 2000, work)
    """
    assert_level(run(MEASURE, program, timeout=200), 2000)


@pytest.mark.parametrize(
    "sinks",
    [
        "[runspan.MemoryExporter(), runspan.JsonlExporter('events.jsonl')]",
        "[runspan.SpanStore(), runspan.SqliteExporter('events.db')]",
        "[runspan.OTelExporter()]",
    ],
    ids=["memory and JSONL", "store and SQLite", "OTLP"],
)
def test_dropped_tracers_leave_nothing_behind(sinks):
    program = f"""
        def settled(count):
            for _ in range(count):
                with runspan.Tracer(exporters={sinks}).run("support"), runspan.step("step"):
                    pass
            deadline = time.monotonic() + 60
            shared = {{"MainThread", "runspan OtlpMetrics"}}
            while gc.collect() or not {{thread.name for thread in threading.enumerate()}} <= shared:
                assert time.monotonic() < deadline, threading.enumerate()[:5]
                time.sleep(0.05)
            assert threading.active_count() <= 2
            return sys.getallocatedblocks(), len(os.listdir("/dev/fd"))
        print(json.dumps([settled(100), settled(2000)]))
    """
    with HttpReceiver() as receiver:
        result = run(MEASURE, program, variables=receiver.environment, timeout=200)
    (blocks, files), (blocks_after, files_after) = json.loads(result.stdout)
    assert (blocks_after - blocks < 2000, files_after, result.stderr) == (True, files, "")
    if "SpanStore" in sinks:
        assert len(stored_names()) == 2 * 2100
    if "OTel" in sinks:
        assert len(receiver.spans) == 2 * 2100


def test_garbage_collection_at_any_moment():
    program = """
        import contextvars, gc, threading
        @runspan.tool
        def pages():
            with runspan.step("page"):
                yield from range(3)
        request = contextvars.ContextVar("the application's")
        def abandon():
            for n in range(300):
                gc.set_threshold(1 + n // 10, 2, 2)
                cycle = [pages()]
                cycle.append(cycle)
                next(cycle[0])
                del cycle
                for value in range(20):
                    request.set([value])
                with runspan.run("support"):
                    tracer.emit({"type": "step"})
        gc.freeze()
        threads = [threading.Thread(target=abandon) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    with HttpReceiver() as receiver:
        result = run(EVERY_SINK, program, variables=receiver.environment)
    assert result.stderr == ""
    assert len(jsonl_events()) == len(sqlite_events()) == 3600
    assert len(stored_names()) == len(receiver.spans) == 4800


def test_a_signal_handler_that_records_and_flushes_at_any_moment():
    program = """
        import signal
        ticks = []
        def tick(*_):
            ticks.append(tracer.emit({"type": "tick"}))
            tracer.flush(0.002)
            signal.setitimer(signal.ITIMER_REAL, 0.001)
        signal.signal(signal.SIGALRM, tick)
        tick()
        for _ in range(1500):
            tracer.emit({"type": "step"})
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(len(ticks))
    """
    with HttpReceiver() as receiver:
        result = run(EVERY_SINK, program, variables=receiver.environment)
    made = 1500 + int(result.stdout)
    assert result.stderr == ""
    assert len(jsonl_events()) == len(sqlite_events()) == made
    assert len(stored_names()) == len(receiver.spans) == made
