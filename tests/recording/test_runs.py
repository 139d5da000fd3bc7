import asyncio
import gc
import inspect
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.trace import StatusCode

import runspan
from tests.support.model_server import USAGE
from tests.support.otlp_receiver import attributes_of


@runspan.tool
def where(label=""):
    return runspan.current_run_id()


def parents(backend):
    names = {span.context.span_id: span.name for span in backend.spans}
    return {span.name: span.parent and names[span.parent.span_id] for span in backend.spans}


def test_a_run_is_one_tree_with_its_ids_on_every_span_and_its_totals_on_top(backend):
    tracer = runspan.init()
    ids = {"user_id": 7, "conversation_id": "c1", "run_group_id": "g1"}
    with runspan.run("support", query="rain?", metadata={"plan": "pro"}, **ids) as run:
        tracer.emit({"type": "llm_call", "model": "gpt-4o-mini", "usage": USAGE})
        with runspan.step("context_block"), backend.tracer.start_as_current_span("SELECT"):
            with runspan.step("rag_retrieve", query="rain"), runspan.step("memory_search"):
                pass
        with runspan.run("helper") as helper:
            tracer.emit({"type": "llm_call", "model": "gpt-4o", "usage": USAGE})
            where()

    assert parents(backend) == {
        "invoke_agent support": None,
        "chat gpt-4o-mini": "invoke_agent support",
        "context_block": "invoke_agent support",
        "SELECT": "context_block",
        "retrieval": "SELECT",
        "search_memory": "retrieval",
        "invoke_agent helper": "invoke_agent support",
        "chat gpt-4o": "invoke_agent helper",
        "execute_tool where": "invoke_agent helper",
    }
    ours = [span.attributes for span in backend.spans if span.name != "SELECT"]
    assert {
        (each["user.id"], each["gen_ai.conversation.id"], each["runspan.run_group_id"])
        for each in ours
    } == {("7", "c1", "g1")}
    assert {each["run_id"] for each in ours} == {run.run_id, helper.run_id}
    top = backend.span("invoke_agent support").attributes
    assert (top["runspan.run.total_tokens"], top["runspan.run.cost_usd"]) == (240, 0.000477)
    assert (top["runspan.run.query"], json.loads(top["runspan.run.metadata"])) == (
        "rain?",
        {"plan": "pro"},
    )
    assert not any(key.startswith("gen_ai.usage") for key in top)
    assert backend.span("invoke_agent helper").attributes["runspan.parent_run_id"] == run.run_id
    assert [(event["type"], event["step_index"]) for event in run.events] == [
        ("llm_call", 1),
        ("memory_search", 2),
        ("rag_retrieve", 3),
        ("context_block", 4),
    ]
    assert run.events[2]["parent_span_id"] == f"{backend.span('SELECT').context.span_id:016x}"


def test_a_failure_is_the_same_exception_and_marks_each_span_that_it_passed(backend):
    tracer, error = runspan.init(), KeyError("city")

    @runspan.tool
    def fails():
        raise error

    with pytest.raises(KeyError) as caught, runspan.run("support"):
        fails()

    assert caught.value is error
    assert [span.status.status_code for span in backend.spans] == [StatusCode.ERROR] * 2
    stacktrace = backend.spans[1].events[0].attributes["exception.stacktrace"]
    assert "in fails" in stacktrace and "wrapping.py" not in stacktrace
    tool, failure = tracer.events
    assert (tool["status"], tool["result"]) == ("error", "KeyError: 'city'")
    assert [failure[key] for key in ("type", "error_type", "message", "step_index")] == [
        "run_error",
        "KeyError",
        "'city'",
        2,
    ]


def test_the_current_readers(tracer):
    def read():
        return runspan.current_run_id(), runspan.current_step(), runspan.current_scope()

    with runspan.run("support", scope={"tenant": 7}) as run:
        assert read() == (run.run_id, 0, {"tenant": 7})
        where()
        assert read() == (run.run_id, 1, {"tenant": 7})
    assert (*read(), runspan.current_trace_carrier()) == (None, 0, None, None)


def test_with_no_tracer_nothing_is_recorded(backend):
    with runspan.run("support") as run, runspan.step("lookup") as step:
        step.set(hits=1)
        assert where() == run.run_id
    assert (where(), run.events, backend.spans) == (None, [], [])


def test_a_step_goes_to_its_runs_tracer_else_the_default(tracer):
    own = runspan.Tracer()
    with own.run("support"), runspan.run("helper"):
        where("own")
    where("default")
    assert [[e["params"]["label"] for e in t.events] for t in (own, tracer)] == [
        ["own"],
        ["default"],
    ]
    assert "run_id" not in tracer.events[0]


def test_suppress_records_nothing_and_neither_does_opentelemetrys(tracer):
    from opentelemetry import context

    with runspan.run("support"):
        with runspan.suppress(), runspan.run("helper"):
            where()
            tracer.emit({"type": "note"})
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        where()
        context.detach(token)
        where("kept")
    assert [event["params"] for event in tracer.events] == [{"label": "kept"}]


def test_concurrent_runs_in_tasks_and_threads_never_mix(tracer):
    @runspan.run("job")
    async def job(label):
        for _ in range(5):
            await asyncio.sleep(0)
            where(label)
        return label, runspan.current_run_id()

    async def jobs(thread):
        return await asyncio.gather(*(job(f"{thread}.{task}") for task in range(5)))

    with ThreadPoolExecutor(4) as pool:
        run_ids = dict(pair for got in pool.map(asyncio.run, map(jobs, range(4))) for pair in got)
    assert len(set(run_ids.values())) == 20 and len(tracer.events) == 100
    assert all(event["run_id"] == run_ids[event["params"]["label"]] for event in tracer.events)
    assert sorted(event["step_index"] for event in tracer.events) == sorted([1, 2, 3, 4, 5] * 20)


def test_jobs_in_a_shared_pool_stay_in_their_own_runs(backend):
    runspan.init()
    with ThreadPoolExecutor(1) as pool:
        with runspan.run("first") as first:
            assert pool.submit(where).result() == first.run_id
            with runspan.run("second") as second:
                assert list(pool.map(where, "a")) == [second.run_id]
        assert pool.submit(where).result() is None
    by_id = {span.context.span_id: span.name for span in backend.spans}
    tools = [span for span in backend.spans if span.name == "execute_tool where"]
    assert [tool.parent and by_id[tool.parent.span_id] for tool in tools] == [
        "invoke_agent first",
        "invoke_agent second",
        None,
    ]


def test_a_thread_is_in_the_run_that_started_it_until_that_ends(tracer):
    seen, first_done, run_ended = [], threading.Event(), threading.Event()

    def work():
        seen.append(where())
        first_done.set()
        run_ended.wait()
        seen.append(where())

    with runspan.run("support") as run:
        (thread := threading.Thread(target=work)).start()
        first_done.wait()
    run_ended.set()
    thread.join()
    assert seen == [run.run_id, None]


@pytest.mark.parametrize("decorate", [runspan.tool, runspan.run("support")])
def test_decorated_functions_keep_their_kind_signature_and_protocol(tracer, decorate):
    def plain(x, *, y=1):
        """Docs."""
        return x + y

    async def coroutine(x):
        return x

    def generator():
        try:
            received = yield 1
            yield received
        except KeyError:
            yield "caught"
        return "done"

    async def async_generator():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"

    def drive(function):
        items = function()
        seen = [next(items), items.send("sent"), items.throw(KeyError())]
        with pytest.raises(StopIteration) as stop:
            next(items)
        return [*seen, stop.value.value]

    async def drive_async(function):
        items = function()
        seen = [await anext(items), await items.asend("sent"), await items.athrow(KeyError())]
        return [*seen, await anext(items, "done")]

    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    for function in (plain, coroutine, generator, async_generator):
        wrapped = decorate(function)
        assert [kind(wrapped) for kind in kinds] == [kind(function) for kind in kinds]
        assert inspect.signature(wrapped) == inspect.signature(function)
    assert (decorate(plain)(1, y=2), decorate(plain).__doc__) == (3, "Docs.")
    assert asyncio.run(decorate(coroutine)(5)) == 5
    assert drive(decorate(generator)) == [1, "sent", "caught", "done"]
    assert asyncio.run(drive_async(decorate(async_generator))) == [1, "sent", "caught", "done"]


def test_a_generators_run_is_not_current_between_yields_and_survives_a_change_of_thread(
    backend, caplog
):
    runspan.init(instrument=False)

    @runspan.run("stream")
    def stream():
        with runspan.step("outer"):
            yield where()
            yield where()

    items = stream()
    first = next(items)
    assert runspan.current_run_id() is None and trace.get_current_span() is trace.INVALID_SPAN
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(list, items).result() == [first]
    assert parents(backend) == {
        "execute_tool where": "outer",
        "outer": "invoke_agent stream",
        "invoke_agent stream": None,
    }
    assert caplog.text == ""


def test_a_block_opened_in_one_task_and_closed_in_another_leaves_no_trace_of_itself(
    backend, caplog
):
    runspan.init()

    async def stream():
        async with runspan.run("stream"):
            yield

    async def main():
        with backend.tracer.start_as_current_span("request"):
            await anext(items := stream())
            await asyncio.ensure_future(items.aclose())
            assert where() is None

    asyncio.run(main())
    assert backend.span("invoke_agent stream").attributes["runspan.status"] == "interrupted"
    assert parents(backend)["execute_tool where"] == "request"
    assert caplog.text == ""


def test_being_closed_dropped_or_cancelled_is_no_failure(tracer):
    @runspan.tool
    def count():
        yield from range(3)

    @runspan.tool
    async def wait():
        await asyncio.sleep(60)

    next(closed := count())
    closed.close()
    next(dropped := count())
    cycle = [dropped]
    cycle.append(cycle)
    del dropped, cycle
    gc.collect()
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(wait(), 0.01))
    assert [(event["status"], event["result"]) for event in tracer.events] == [
        ("interrupted", [0]),
        ("interrupted", [0]),
        ("interrupted", None),
    ]


def test_a_tool_records_its_arguments_by_name_and_leaves_self_out(tracer):
    class Shop:
        @runspan.tool(name="find")
        def search(self, query, *more, limit=3, **filters):
            return 42

    assert Shop().search("tea", "green", limit=1, size="s") == 42
    (event,) = tracer.events
    assert (event["tool"], event["result"]) == ("find", 42)
    assert event["params"] == {"query": "tea", "more": ["green"], "limit": 1, "size": "s"}
    with pytest.raises(TypeError, match="missing 1 required"):
        Shop().search()


def test_opentelemetrys_api_reaches_the_run_with_no_provider(otlp_receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", otlp_receiver.url)
    tracer = runspan.init(service_name="shop")
    with runspan.run("support"):
        span = trace.get_current_span()
        span.set_attributes({"order": 7, "password": "x"})
        span.add_event("checked")
        span.set_status(StatusCode.ERROR, "out of stock")
    assert tracer.flush(10)

    (received,) = otlp_receiver.spans
    assert attributes_of(received).items() >= {"order": 7, "password": "***"}.items()
    assert (received.events[0].name, received.status.message) == ("checked", "out of stock")
    assert attributes_of(otlp_receiver.resource_spans[0].resource)["service.name"] == "shop"


@pytest.mark.parametrize(
    ("code", "status"),
    [(0, "interrupted"), (130, "interrupted"), (143, "interrupted"), (1, "error")],
)
def test_an_exit_fails_a_run_unless_it_is_a_clean_stop(tracer, code, status):
    with pytest.raises(SystemExit), runspan.run("support") as run:
        raise SystemExit(code)
    assert run.spans[-1].status == status
