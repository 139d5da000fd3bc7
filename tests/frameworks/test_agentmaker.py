import asyncio
import gc
import weakref

import agentmaker
import pytest
from agentmaker import Agent, LLMClient, governed_chat
from agentmaker.testing import MemoryCheckpointStore, ScriptedLLM

import runspan
from tests.support.agent_scene import Spans, calls, limited, says, types
from tests.support.model_server import Reply
from tests.support.secrets import PASSWORD

TREE = ["invoke_agent helper", "  chat gpt-4o-mini", "  execute_tool double", "  chat gpt-4o-mini"]


@agentmaker.tool
def double(x: int) -> str:
    """Double a number."""
    return str(2 * x)


@pytest.fixture
def llm(model_server):
    model_server.replies(calls("double", {"x": 21}), says("It is 42"))
    return LLMClient("openai", model="gpt-4o-mini", api_key="x", base_url=f"{model_server.url}/v1")


def blocking(agent):
    return agent.run("double 21").final_output


def awaited(agent):
    return asyncio.run(agent.arun("double 21")).final_output


def streamed(agent):
    return "".join(agent.stream_run("double 21"))


each_way = pytest.mark.parametrize("way", [blocking, awaited, streamed])


@each_way
def test_a_tracer_alone_gives_one_tree(llm, way):
    tracer = runspan.Tracer(exporters=[runspan.MemoryExporter(), spans := Spans()])
    agent = Agent("helper", llm, tools=[double], tracer=tracer)
    assert way(agent) == "It is 42"
    assert spans.outline() == ["invoke_agent", *TREE[1:]]
    assert spans.tokens() == 240
    assert [event["step_index"] for event in tracer.events] == [1, 2, 3]
    way(agent)
    assert len({span.trace_id for span in spans.all}) == 2


@pytest.mark.parametrize("given", ["default", "own", "agentmaker's"])
@each_way
def test_init_gives_one_tree_whatever_the_agents_tracer(spans, llm, way, given):
    tracer = {"default": spans.tracer, "agentmaker's": agentmaker.Tracer()}.get(given)
    default = spans
    if given == "own":
        tracer = runspan.Tracer(exporters=[spans := Spans()])
    assert way(Agent("helper", llm, tools=[double], tracer=tracer)) == "It is 42"
    assert (spans.outline(), spans.tokens()) == (TREE, 240)
    run = spans.named("invoke_agent helper").attributes
    assert (run["runspan.run.llm_calls"], run["runspan.run.tool_calls"]) == (2, 1)
    assert run["runspan.run.reply"] == "It is 42"
    assert default is spans or default.all == []
    if given == "agentmaker's":
        assert types(tracer.events) == ["llm_call", "tool_call", "llm_call"]


def test_the_results_run_id_is_the_runs(spans, llm):
    result = Agent("helper", llm, tools=[double]).run("double 21")
    assert {span.run_id for span in spans.all} == {result.run_id}


@each_way
def test_a_model_with_no_sdk_is_one_span(spans, way):
    way(Agent("helper", ScriptedLLM(["Hi"]), tracer=spans.tracer))
    assert spans.outline() == ["invoke_agent helper", "  chat test"]


def test_governed_chat_is_counted_once(spans, llm):
    chat = governed_chat(llm, [{"role": "user", "content": "hi"}], tracer=spans.tracer, origin="x")
    asyncio.run(chat)
    assert [(event["type"], event["origin"]) for event in spans.tracer.events] == [
        ("llm_call", "x")
    ]


def test_an_agent_used_as_a_tool_is_under_that_tool(spans, llm, model_server):
    model_server.replies(calls("helper", {"task": "why"}), says())
    helper = agentmaker.AgentTool(Agent("helper", llm, tracer=spans.tracer))
    Agent("boss", llm, tools=[helper], tracer=spans.tracer).run("go")
    assert spans.outline() == [
        *("invoke_agent boss", "  chat gpt-4o-mini", "  execute_tool helper"),
        *("    invoke_agent helper", "      chat gpt-4o-mini", "  chat gpt-4o-mini"),
    ]


@pytest.mark.parametrize("with_tracer", [False, True])
def test_failed_and_refused_tools_are_recorded_once(spans, llm, model_server, with_tracer):
    @agentmaker.tool
    def login(password: str) -> str:
        """Log in."""
        raise PermissionError(f"{password} is wrong")

    model_server.replies(calls("login", {"password": PASSWORD}), calls("login", "{oops"), says())
    Agent("helper", llm, tools=[login], tracer=spans.tracer if with_tracer else None).run("go")
    events = spans.tracer.events
    assert [e["status"] for e in events if "tool" in e] == ["error", "invalid_args"]
    assert [event["step_index"] for event in events] == [1, 2, 3, 4, 5]
    assert events[1]["error_type"] == "PermissionError"
    assert PASSWORD not in repr(spans.all)


def test_a_failed_run_has_one_run_error(spans, llm, model_server):
    model_server.replies(Reply({"error": {"message": "no"}}, 401))
    with pytest.raises(agentmaker.LLMError):
        Agent("helper", llm, tracer=spans.tracer).run("go")
    assert types(spans.tracer.events) == ["llm_call", "run_error"]


def test_a_stream_left_early_is_recorded_once(spans, llm, model_server):
    model_server.replies(says("A long answer"))
    stream = Agent("helper", llm, tracer=spans.tracer).stream_run("go")
    next(stream)
    stream.close()
    assert len(spans.all) == 2
    agentmaker.core.aio.close_sync_loop()
    assert spans.outline() == [f"{line} [interrupted]" for line in TREE[:2]]


def test_a_limit_inside_a_tool_is_not_told_to_the_model(spans, llm, model_server):
    @runspan.tool
    def lookup():
        return "found"

    @agentmaker.tool
    def research() -> str:
        """Look something up."""
        return lookup()

    model_server.replies(calls("research"), says())
    with pytest.raises(runspan.RunLimitExceeded), limited(max_tool_calls=1):
        Agent("helper", llm, tools=[research]).run("go")
    assert len(model_server.requests) == 1


def test_a_run_that_awaits_approval_resumes(spans, llm, model_server):
    @agentmaker.tool(requires_confirmation=True)
    def refund() -> str:
        """Refund."""
        return "refunded"

    model_server.replies(calls("refund"), says())
    store = MemoryCheckpointStore()
    agent = Agent("helper", llm, tools=[refund], checkpoint_store=store, tracer=spans.tracer)
    assert agent.run("go").interrupted
    agent.resume(True)
    assert spans.outline() == [
        *("invoke_agent helper [interrupted]", "  chat gpt-4o-mini"),
        *("invoke_agent helper", "  execute_tool refund", "  chat gpt-4o-mini"),
    ]


def test_a_reflecting_agent_is_one_tree(spans, llm, model_server):
    model_server.replies(says())
    agentmaker.ReflectionAgent("critic", llm, tracer=spans.tracer).run("go")
    assert len({span.trace_id for span in spans.all}) == 1
    assert spans.tokens() == 120 * len(model_server.requests) > 120


def test_a_streamed_rag_answer_is_counted_once(spans, llm, model_server):
    async def ask():
        rag = agentmaker.RagRetriever(None, None, llm, tracer=spans.tracer, index_sync=object())
        return [piece async for piece in rag._stream_answer([{"role": "user", "content": "hi"}])]

    model_server.replies(says())
    assert "".join(asyncio.run(ask())) == "Done"
    assert (spans.outline(), spans.tokens()) == (["chat gpt-4o-mini"], 120)


def test_a_tracer_alone_is_not_kept_alive_and_leaves_a_users_events_alone():
    tracer = runspan.Tracer(exporters=[spans := Spans()])
    tracer.emit({"type": "note", "run_id": "mine", "step_index": 1})
    Agent("helper", ScriptedLLM(["Hi"]), tracer=tracer).run("go")
    assert spans.outline() == ["note", "invoke_agent", "  chat test"]
    dropped = weakref.ref(tracer)
    del tracer
    gc.collect()
    assert dropped() is None
