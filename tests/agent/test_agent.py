import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import pytest

import runspan
from runspan import Agent, LLMResponse, MemoryExporter, RunLimitExceeded, RunLimits, Tracer
from runspan.testing import ScriptedLLM
from tests.support.model_server import USAGE
from tests.support.secrets import OPENAI_KEY, PASSWORD

call = ScriptedLLM.tool_call
ANSWER = "The answer is 42."


def double(x: int) -> int:
    return 2 * x


class Echo:
    async def chat(self, messages, **options):
        await asyncio.sleep(0.001)
        return messages[-1]["content"]


def doubling(**options):
    return Agent("assistant", ScriptedLLM([call("double", {"x": 21}), ANSWER]), **options)


def told(agent):
    """What the model last heard."""
    return agent.llm.requests[-1]["messages"][-1]["content"]


def query_of(agent):
    return agent.export_trace()[0]["data"]["query"]


async def joined(pieces):
    return "".join([piece async for piece in pieces])


@pytest.fixture(params=["run", "arun", "run in a loop", "stream", "async stream"])
def drive(request):
    async def in_a_loop(agent, text):
        return agent.run(text)

    return {
        "run": lambda agent, text: agent.run(text),
        "arun": lambda agent, text: asyncio.run(agent.arun(text)),
        "run in a loop": lambda agent, text: asyncio.run(in_a_loop(agent, text)),
        "stream": lambda agent, text: "".join(agent.run(text, stream=True)),
        "async stream": lambda agent, text: asyncio.run(joined(agent.arun(text, stream=True))),
    }[request.param]


def test_one_tool_run():
    exporter = MemoryExporter()
    llm = ScriptedLLM([ScriptedLLM.tool_call("double", {"x": 21}), "The answer is 42."])
    Agent("assistant", llm, tools=[double], tracer=Tracer(exporters=[exporter])).run("double 21")
    assert [e["type"] for e in exporter.events] == ["llm_call", "tool_call", "llm_call"]


async def double_later(x: int):
    await asyncio.sleep(0)
    return 2 * x


@pytest.mark.parametrize("function", [double, runspan.tool(double), double_later])
def test_every_way_to_run_gives_one_tree(tracer, drive, function):
    llm = ScriptedLLM([call(function.__name__, {"x": 21}), ANSWER])
    agent = Agent("assistant", llm, tools=[function], system_prompt="Be brief.")
    assert drive(agent, "double 21") == ANSWER
    assert [event["type"] for event in tracer.events] == ["llm_call", "tool_call", "llm_call"]
    assert len({(event["run_id"], event["parent_span_id"]) for event in tracer.events}) == 1
    assert llm.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert told(agent) == "42"
    assert runspan.current_run_id() is None


def test_the_result_object_needs_no_tracer():
    agent = doubling(tools=[double])
    result = agent.run("double 21", trace=True, result_format="object", user_id="u1")
    assert (result.content, str(result)) == (ANSWER, ANSWER)
    assert result.trace == agent.export_trace()
    assert {event["trace_id"] for event in result.trace} == {result.trace_id}
    start = {"query": "double 21", "user_id": "u1", "stream": False, "result_format": "object"}
    assert start.items() <= result.trace[0]["data"].items()
    assert agent.summarize_trace().tool_call_count == 1
    sent = agent.export_trace_to(lambda *parts: parts, metadata={"a": 1})
    assert sent == (result.trace, agent.summarize_trace(), {"a": 1})


def test_an_untraced_run_leaves_no_trace_not_even_an_earlier_one():
    agent = Agent("a", Echo())
    assert (agent.export_trace(), agent.summarize_trace().event_count) == ([], 0)
    agent.run("first", trace=True)
    assert agent.run("second", result_format="object").trace == agent.export_trace() == []


def test_query_and_reply_are_redacted_and_cut():
    text = f"use {OPENAI_KEY} " + "and so on " * 100
    result = Agent("a", Echo()).run(text, trace=True, result_format="object")
    assert result.content == text
    for kept in (result.trace[0]["data"]["query"], result.trace[-2]["data"]["content"]):
        assert kept.startswith("use ") and OPENAI_KEY not in kept and len(kept) < 250


def test_carrier_and_scope_reach_the_tools(tracer):
    def double(x: int):
        return runspan.current_scope()

    agent = doubling(tools=[double])
    agent.run("go", trace_carrier={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}, scope="acme")
    assert (told(agent), agent.last_run.otel_trace_id) == ("acme", "a" * 32)


def test_each_thread_has_its_own_last_run():
    agent, barrier = Agent("a", Echo()), threading.Barrier(8)

    def serve(text):
        agent.run(text, trace=True)
        barrier.wait()
        return query_of(agent)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(serve, "abcdefgh")) == list("abcdefgh")
    assert agent.export_trace() == []


def test_each_task_has_its_own_last_run():
    agent = Agent("a", Echo())

    async def serve(text):
        await asyncio.wait_for(agent.arun(text, trace=True), 10)
        await asyncio.sleep(0.002)
        return query_of(agent)

    async def main():
        await agent.arun("mine", trace=True)
        return await asyncio.gather(*map(serve, "abc")), query_of(agent)

    assert asyncio.run(main()) == (list("abc"), "mine")
    asyncio.run(agent.arun("from outside", trace=True))
    assert query_of(agent) == "from outside"


def test_a_last_run_does_not_keep_its_agent_alive():
    agent = Agent("a", Echo())
    agent.run("Hi", trace=True)
    reference = weakref.ref(agent)
    del agent
    gc.collect(1)
    assert reference() is None


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_tool_may_run_the_same_agent(tracer, drive, asynchronous):
    def delegate():
        return agent.run("inner")

    async def delegate_from_a_loop():
        return agent.run("inner")

    function = delegate_from_a_loop if asynchronous else delegate
    llm = ScriptedLLM([call(function.__name__), "part", "whole"], usage=USAGE)
    agent = Agent("a", llm, tools=[function])
    assert drive(agent, "outer") == "whole"
    _, inner, tool, _ = tracer.events
    assert (tool["result"], tool["otel_trace_id"]) == ("part", inner["otel_trace_id"])


def test_a_nested_run_is_not_the_callers_last():
    def delegate():
        return agent.run("inner")

    agent = Agent("a", ScriptedLLM([call("delegate"), "1", "2"], usage=USAGE), tools=[delegate])
    agent.run("outer", trace=True)
    assert (query_of(agent), agent.last_run.usage.total_tokens) == ("outer", 360)


def test_run_keeps_plain_tools_on_the_callers_thread_outside_any_loop():
    def double(x: int):
        asyncio.run(asyncio.sleep(0))
        return threading.get_ident()

    agent = doubling(tools=[double])
    agent.run("go")
    assert told(agent) == str(threading.get_ident())


def test_arun_keeps_plain_tools_off_the_loop():
    def double(x: int):
        return threading.get_ident()

    agent = doubling(tools=[double])
    asyncio.run(agent.arun("go"))
    assert int(told(agent)) != threading.get_ident()


def test_a_stream_arrives_in_pieces_and_may_outlive_its_caller(tracer):
    agent = doubling(tools=[double])
    with runspan.run("request") as request:
        pieces = agent.run("go", stream=True)
    assert next(pieces) == "The answ"
    assert runspan.current_run_id() is None
    assert list(pieces) == ["er is 42", "."]
    assert agent.export_trace()[0]["data"]["stream"] is True
    assert agent.last_run.otel_trace_id == request.otel_trace_id


def test_a_stream_read_after_its_callers_run_keeps_that_runs_limits():
    with runspan.run("request", limits=RunLimits(max_llm_calls=1)):
        pieces = doubling(tools=[double]).run("go", stream=True)
    with pytest.raises(RunLimitExceeded, match="run 'request'"):
        list(pieces)


def test_an_async_stream_may_be_awaited_first():
    async def main():
        return await joined(await Agent("a", ScriptedLLM([ANSWER])).arun("go", stream=True))

    assert asyncio.run(main()) == ANSWER


def test_a_client_without_stream_yields_one_piece():
    assert list(Agent("a", Echo()).run("Hello there, world", stream=True)) == ["Hello there, world"]


@pytest.mark.parametrize("how", ["close", "drop", "aclose", "cancel"])
def test_a_stream_left_early_is_interrupted_and_its_source_closed(tracer, how):
    closed = threading.Event()

    async def stream(messages):
        try:
            yield "first"
            await asyncio.sleep(30)
        finally:
            closed.set()

    agent = Agent("a", SimpleNamespace(chat=pytest.fail, stream=stream))

    async def leave(pieces):
        await anext(pieces)
        if how == "aclose":
            return await pieces.aclose()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(pieces), 0.01)

    if how in ("close", "drop"):
        pieces = agent.run("go", stream=True)
        next(pieces)
        pieces = pieces.close() if how == "close" else None
    else:
        asyncio.run(leave(agent.arun("go", stream=True)))
    assert [event["status"] for event in tracer.events] == ["interrupted"]
    assert agent.export_trace()[-1]["data"]["stage"] == "interrupted"
    assert closed.wait(10)


def test_a_failing_tool_is_reported_to_the_model_without_its_secrets(tracer, drive):
    def double(x: int):
        raise OSError(f"cannot reach postgres://app:{PASSWORD}@db/x")

    agent = doubling(tools=[double])
    assert drive(agent, "go") == ANSWER
    assert told(agent).startswith("Error: OSError: cannot reach") and PASSWORD not in told(agent)
    assert (tracer.events[1]["status"], tracer.events[1]["error_type"]) == ("error", "OSError")


@pytest.mark.parametrize(
    ("request_", "hint"),
    [
        (call("triple"), "there is no tool 'triple'; the tools are: double"),
        (call("double", '{"x": '), "not valid JSON"),
        (call("double", "[21]"), "must be a JSON object"),
        (call("double", {"x": "many"}), "x: Input should be a valid integer"),
        (call("double", {"y": 1}), "x: Field required; y: Extra inputs are not permitted"),
    ],
)
def test_a_bad_request_is_explained_to_the_model(tracer, request_, hint):
    agent = Agent("a", ScriptedLLM([request_, "Sorry"]), tools=[double])
    assert agent.run("go") == "Sorry"
    assert hint in told(agent)
    assert tracer.events[1]["status"] == "invalid_args"


def test_a_tool_that_raises_stop_iteration_is_a_failed_tool(drive):
    def double(x: int):
        return next(iter([]))

    agent = doubling(tools=[double])
    assert drive(agent, "go") == ANSWER
    assert "StopIteration" in told(agent)


def test_an_applications_spans_nest_around_and_inside_a_run(backend, drive):
    async def double(x: int):
        backend.tracer.start_span("query").end()

    agent = doubling(tools=[double], tracer=Tracer(exporters=[runspan.OTelExporter()]))
    with backend.tracer.start_as_current_span("request"):
        drive(agent, "go")
    chain = ["request", "invoke_agent assistant", "execute_tool double", "query"]
    for parent, child in pairwise(map(backend.span, chain)):
        assert child.parent.span_id == parent.context.span_id


def test_several_calls_in_one_reply_are_answered_in_order():
    def count(to: int):
        yield from range(to)

    calls = [call("count", {"to": n}, call_id=f"c{n}").tool_calls[0] for n in (1, 2)]
    agent = Agent("a", ScriptedLLM([LLMResponse(tool_calls=calls), "Done"]), tools=[count])
    agent.run("go")
    answers = agent.llm.requests[1]["messages"][2:]
    assert [(m["tool_call_id"], m["content"]) for m in answers] == [("c1", "[0]"), ("c2", "[0,1]")]


@pytest.mark.parametrize(
    ("limits", "calls"),
    [
        (None, 50),
        (RunLimits(max_llm_calls=60), 60),
        (RunLimits(max_tool_calls=2), 3),
        (RunLimits(max_tokens=300), 3),
    ],
)
def test_a_runaway_agent_is_stopped(limits, calls):
    llm = ScriptedLLM([call("double", {"x": 1})] * 100, usage=USAGE)
    with pytest.raises(RunLimitExceeded):
        Agent("a", llm, tools=[double], limits=limits).run("go")
    assert llm.calls == calls


def test_a_final_reply_past_the_token_cap_raises(drive):
    agent = Agent("a", ScriptedLLM([ANSWER], usage=USAGE), limits=RunLimits(max_tokens=100))
    with pytest.raises(RunLimitExceeded):
        drive(agent, "go")


@pytest.mark.parametrize("handling", ["none", "swallow", "wrap"])
def test_a_tools_error_handling_cannot_swallow_a_limit(drive, handling):
    def double(x: int):
        try:
            return runspan.tool(name="inner")(abs)(x)
        except Exception as error:
            if handling == "swallow":
                return "all fine"
            raise error if handling == "none" else RuntimeError("failed") from None

    agent = doubling(tools=[double], limits=RunLimits(max_tool_calls=1))
    with pytest.raises(RunLimitExceeded, match="max_tool_calls=1"):
        drive(agent, "go")
    assert agent.llm.calls == 1


def test_a_tool_may_handle_a_limit_of_its_own():
    def double(x: int):
        try:
            Agent("helper", Echo(), limits=RunLimits(max_llm_calls=0)).run("go")
        except RunLimitExceeded:
            return "gave up"

    assert doubling(tools=[double]).run("go") == ANSWER


def test_exiting_from_an_async_tool_leaves_later_runs_working():
    async def double(x: int):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        doubling(tools=[double]).run("go")
    assert Agent("a", Echo()).run("still here") == "still here"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Agent(Echo(), "a"), "takes a name first"),
        (lambda: Agent("a", "gpt-4o"), "needs a chat"),
        (lambda: Agent("a", Echo(), tools=[double, double]), "two tools are named 'double'"),
        (lambda: Agent("a", Echo(), tracer=MemoryExporter()), "must be a runspan.Tracer"),
        (lambda: Agent("a", Echo(), limits={"max_tokens": 1}), "must be a RunLimits"),
        (lambda: Agent("a", Echo()).run(None), "takes text"),
        (lambda: Agent("a", Echo()).arun("", limits=None), "unexpected keyword argument 'limits'"),
        (lambda: Agent("a", Echo()).run("", result_format="json"), "result_format"),
        (lambda: Agent("a", Echo()).run("", result_format="object", stream=True), "yields text"),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_a_client_that_answers_with_anthropic_messages_has_its_tools_run():
    from anthropic.types import Message

    def message(block, stop_reason):
        usage = {"input_tokens": 5, "output_tokens": 2}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
        return Message(**head, content=[block], stop_reason=stop_reason, usage=usage)

    asks = {"type": "tool_use", "id": "toolu_1", "name": "double", "input": {"x": 21}}
    replies = [message(asks, "tool_use"), message({"type": "text", "text": ANSWER}, "end_turn")]
    llm = SimpleNamespace(chat=lambda messages, **options: replies.pop(0))
    tracer = Tracer()

    assert Agent("a", llm, tools=[double], tracer=tracer).run("go") == ANSWER
    asked, used, answered = tracer.events
    assert (used["tool"], used["params"]) == ("double", {"x": 21})
    assert [asked["finish_reason"], answered["finish_reason"]] == ["tool_calls", "stop"]


def test_a_conversations_id_reaches_every_span(tracer):
    agent = doubling(tools=[double])
    agent.run("go", conversation_id="c1")
    asked_in_a_loop = asyncio.run(
        Agent("echo", Echo()).arun("go", conversation_id="c1", result_format="object")
    )
    spans = [*agent.last_run.spans, *asked_in_a_loop.run.spans]
    assert [span.attributes["gen_ai.conversation.id"] for span in spans] == ["c1"] * 6
