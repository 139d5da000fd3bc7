"""One conversation through agentmaker, LightAgent and runspan's own agent gives the same events."""

import agentmaker
import pytest
from LightAgent import LightAgent

import runspan
from tests.support.agent_scene import calls, says, types
from tests.support.model_server import Reply

FLAT_KEYS = {
    "llm_call": "model latency_ms usage finish_reason has_tool_calls streamed run_id step_index",
    "tool_call": "tool params status latency_ms result run_id step_index",
    "run_error": "error_type message run_id step_index",
}
LIFECYCLE_KEYS = {
    "run_start": "query user_id stream result_format run_id",
    "model_request": "model stream message_count tools request_index latency_ms success usage "
    "error_type",
    "model_response": "content",
    "tool_call": "id name arguments",
    "tool_result": "name output latency_ms error",
    "error": "stage error",
    "run_end": "success duration_ms model_request_count tool_call_count retry_count usage error "
    "stage",
}
CONVERSATIONS = {
    "answer": [says()],
    "tool": [calls("double", {"x": 21}), says()],
    "two tools": [says("", ("double", {"x": 1}), ("double", {"x": 2})), says()],
    "two rounds": [calls("double", {"x": 1}), calls("double", {"x": 2}), says()],
    "failing tool": [calls("double", {"x": -1}), says()],
    "bad arguments": [calls("double", "{oops"), says()],
    "refused": [Reply({"error": {"message": "bad key"}}, 401)],
}
pytestmark = [
    pytest.mark.parametrize("conversation", CONVERSATIONS),
    pytest.mark.parametrize("stream", [False, True]),
]


def double(x: int) -> str:
    """Double a number."""
    if x < 0:
        raise ValueError("negative")
    return str(2 * x)


@pytest.fixture
def converse(model_server, conversation, stream):
    def converse(run, **options):
        model_server.replies(*CONVERSATIONS[conversation])
        try:
            list(run("go", **options)) if stream else run("go", **options)
        except Exception:
            if conversation != "refused":
                raise

    return converse


@pytest.fixture
def server(model_server):
    return {"model": "gpt-4o-mini", "api_key": "x", "base_url": f"{model_server.url}/v1"}


@pytest.fixture
def ours(converse, server, stream):
    llm = runspan.LLMClient("openai", **server)
    agent = runspan.Agent("helper", llm, tools=[double], tracer=(tracer := runspan.Tracer()))
    converse(agent.run, stream=stream, trace=True)
    return tracer.events, agent.export_trace(), agent.summarize_trace().to_dict()


def assert_same(theirs, ours, keys, same):
    for their, our, documented in zip(theirs, ours, keys, strict=True):
        assert their.keys() & set(documented.split()) <= our.keys()
        shared = their.keys() & set(same.split())
        assert {key: our[key] for key in shared} == {key: their[key] for key in shared}


def test_agentmakers_events(converse, server, stream, ours, conversation):
    llm, tracer = agentmaker.LLMClient("openai", **server), agentmaker.Tracer()
    agent = agentmaker.Agent("helper", llm, tools=[agentmaker.tool(double)], tracer=tracer)
    converse(agent.stream_run if stream else agent.run)
    theirs, events = tracer.events, ours[0]
    if conversation == "refused" and not stream:  # agentmaker has no event for a failed request
        assert events.pop(0)["status"] == "error"
        theirs[0]["step_index"] += 1
    assert types(events) == types(theirs)
    keys = [FLAT_KEYS[kind] for kind in types(theirs)]
    assert_same(theirs, events, keys, "model has_tool_calls streamed tool status step_index")


def test_lightagents_events(converse, server, stream, ours):
    def tool(x):
        return double(x)

    parameter = {"name": "x", "description": "", "type": "integer", "required": True}
    tool.tool_info = {"tool_name": "double", "tool_description": "", "tool_params": [parameter]}
    agent = LightAgent(name="helper", tools=[tool], **server)
    converse(agent.run, stream=stream, trace=True)
    theirs, (_, events, summary) = agent.export_trace(), ours
    assert types(events) == types(theirs)
    assert all(our.keys() >= their.keys() for our, their in zip(events, theirs, strict=True))
    assert_same(
        [event["data"] for event in theirs],
        [event["data"] for event in events],
        [LIFECYCLE_KEYS[kind] for kind in types(theirs)],
        "query stream model request_index success content name stage model_request_count",
    )
    assert summary.keys() >= agent.summarize_trace().to_dict().keys()
