import asyncio

import openai
import pytest

import runspan
from runspan import Agent, LLMClient
from runspan.testing import ScriptedLLM
from tests.support.model_server import USAGE, Reply, chat_completion, chat_stream
from tests.support.secrets import noise

MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def llm(model_server):
    return LLMClient("openai", api_key="x", base_url=model_server.url)


def double(x: int):
    return 2 * x


@pytest.mark.parametrize(
    ("provider", "variable"),
    [
        ("openai", "OPENAI_API_KEY"),
        ("deepseek", "DEEPSEEK_API_KEY"),
        ("anthropic", "ANTHROPIC_API_KEY"),
        ("gemini", "GEMINI_API_KEY"),
        ("gemini", "GOOGLE_API_KEY"),
    ],
)
def test_a_preset_reads_its_key_and_has_a_priced_model(
    model_server, monkeypatch, provider, variable
):
    with pytest.raises(ValueError, match=variable):
        LLMClient(provider)
    monkeypatch.setenv(variable, "mine")
    llm = LLMClient(provider, base_url=model_server.url)
    assert Agent("a", llm, limits=runspan.RunLimits(max_cost_usd=1)).run("Hi") == "Hello"
    assert model_server.requests[0].headers["authorization"] == "Bearer mine"


def test_openais_settings_never_go_to_another_provider(model_server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    asyncio.run(LLMClient("ollama", "llama3", base_url=model_server.url).chat(MESSAGES))
    assert "private" not in str(model_server.requests[0].headers)


@pytest.mark.parametrize(("provider", "message"), [("acme", "unknown"), ("ollama", "pass model=")])
def test_a_client_that_cannot_work_is_refused(provider, message):
    with pytest.raises(ValueError, match=message):
        LLMClient(provider)


def test_one_client_serves_one_loop_after_another(llm, model_server):
    for _ in range(2):
        reply = asyncio.run(llm.chat(MESSAGES, temperature=0))
        assert (reply.content, reply.usage, reply.finish_reason) == ("Hello", USAGE, "stop")
    assert type(reply) is type(asyncio.run(ScriptedLLM(["Hello"]).chat(MESSAGES)))
    assert model_server.requests[1].json()["temperature"] == 0
    assert llm._clients == {}


def test_an_error_inside_a_200_is_an_error(llm, model_server):
    model_server.replies({"error": {"message": "overloaded"}})
    with pytest.raises(openai.OpenAIError, match="overloaded"):
        asyncio.run(llm.chat(MESSAGES))


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_an_agents_calls_are_counted_once(llm, model_server, patched, stream):
    tracer = runspan.init(exporters=[runspan.MemoryExporter()], instrument=patched)
    fragments = [
        {"index": 0, "id": "call_0", "function": {"name": "double", "arguments": '{"x":'}},
        {"index": 0, "function": {"arguments": " 21}"}},
    ]
    if stream:
        asking = chat_stream([{"tool_calls": [each]} for each in fragments], finish="tool_calls")
        model_server.replies(asking, chat_stream())
    else:
        model_server.replies(chat_completion(tool_calls=[("double", {"x": 21})]), chat_completion())
    agent = Agent("a", llm, tools=[double])
    assert "".join(agent.run("Hi", stream=stream)) == "Hello"
    assert [(event["type"], event["status"], event.get("usage")) for event in tracer.events] == [
        ("llm_call", "success", USAGE),
        ("tool_call", "success", None),
        ("llm_call", "success", USAGE),
    ]
    assert agent.last_run.cost_usd == 0.000054
    asked, answered = model_server.requests[1].json()["messages"][1:]
    function = {"name": "double", "arguments": '{"x": 21}'}
    assert asked["tool_calls"] == [{"id": "call_0", "type": "function", "function": function}]
    assert answered == {"role": "tool", "tool_call_id": "call_0", "content": "42"}


def test_a_stream_left_early_is_one_interrupted_call(tracer, llm, model_server):
    model_server.replies(chat_stream())
    agent = Agent("a", llm)
    assert next(agent.run("Hi", stream=True)) == "Hel"
    assert "".join(agent.run("Hi", stream=True)) == "Hello"
    assert [event["status"] for event in tracer.events] == ["interrupted", "success"]


def test_a_key_quoted_by_the_server_is_masked(model_server):
    key = noise(14).lower()
    model_server.replies(Reply({"error": {"message": f"{key} is not known"}}, 401))
    agent = Agent("a", LLMClient("openai", api_key=key, base_url=model_server.url))
    with pytest.raises(openai.AuthenticationError):
        agent.run("Hi", trace=True)
    assert "is not known" in str(agent.export_trace())
    assert key not in str(agent.export_trace())


def test_a_refusal_is_the_reply(llm, model_server):
    whole = chat_completion(None)
    whole["choices"][0]["message"]["refusal"] = "I cannot"
    model_server.replies(whole, chat_stream([{"refusal": "I "}, {"refusal": "cannot"}]))
    agent = Agent("a", llm)
    assert agent.run("Hi") == "".join(agent.run("Hi", stream=True)) == "I cannot"


def test_a_null_choice_is_no_empty_answer(llm, model_server):
    model_server.replies(chat_completion() | {"choices": [None]})
    with pytest.raises(openai.OpenAIError, match="sent no reply"):
        Agent("a", llm).run("Hi")
