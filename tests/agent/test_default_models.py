"""The default models accept what `LLMClient` sends. The fake provider refuses as they do."""

import asyncio
import json

import openai
import pytest

from runspan import Agent, LLMClient
from runspan.devtools import diagnose_trace
from tests.support.model_server import chat_completion, chat_stream
from tests.support.refusals import RULES

MESSAGES = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "double", "parameters": {}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "double", "arguments": '{"x": 21}'}}
SIGNED = CALL | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
PROVIDERS = ("openai", "deepseek", "gemini")


def double(x: int):
    return 2 * x


@pytest.fixture
def client(model_server):
    return lambda provider, model=None: LLMClient(provider, model, "x", model_server.url)


@pytest.fixture
def sent(client, model_server):
    """The settings that reach the provider."""

    def sent(provider, model=None, **settings):
        asyncio.run(client(provider, model).chat(MESSAGES, **settings))
        body = model_server.requests[-1].json()
        return {name: body[name] for name in body.keys() - {"model", "messages"}}

    return sent


def test_the_fake_provider_has_the_rules_of_the_defaults(client):
    assert {client(provider).model for provider in PROVIDERS} == RULES.keys()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("provider", "asking"),
    [
        ("openai", {"tool_calls": [CALL]}),
        ("deepseek", {"tool_calls": [CALL], "reasoning_content": "Twice 21."}),
        ("deepseek", {"tool_calls": [CALL], "reasoning_content": ""}),
        ("gemini", {"tool_calls": [SIGNED]}),
    ],
)
def test_an_agent_can_use_a_tool(client, model_server, provider, asking, stream):
    if stream:
        model_server.replies(chat_stream([asking], finish="tool_calls"), chat_stream())
    else:
        whole = chat_completion(None, finish="tool_calls")
        whole["choices"][0]["message"] |= asking
        model_server.replies(whole, chat_completion())
    agent = Agent("a", client(provider), tools=[double])
    assert "".join(agent.run("Hi", stream=stream)) == "Hello"
    echoed = model_server.requests[1].json()["messages"][1]
    assert echoed == {"role": "assistant", "content": None, **asking}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_diagnosis_can_ask_twice(client, model_server, provider):
    verdict = json.dumps({"healthy": True, "confidence": "high"})
    model_server.replies(chat_completion("It looks fine."), chat_completion(verdict))
    _, diagnosis = diagnose_trace([{"type": "note", "run_id": "r"}], client(provider))
    assert diagnosis.healthy and len(model_server.requests) == 2


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {}),
        ({"max_tokens": None, "tools": None}, {}),
        ({"temperature": 0}, {"temperature": 0, "reasoning_effort": "none"}),
        ({"max_tokens": 9}, {"max_completion_tokens": 9, "reasoning_effort": "none"}),
        ({"max_completion_tokens": 9}, {"max_completion_tokens": 9}),
        (
            {"max_tokens": 9, "reasoning_effort": "low"},
            {"max_completion_tokens": 9, "reasoning_effort": "low"},
        ),
    ],
)
def test_settings_are_fitted_to_openais_default(sent, given, expected):
    assert sent("openai", **given) == expected


def test_reasoning_that_the_caller_asked_for_is_never_turned_off(sent):
    with pytest.raises(openai.BadRequestError, match="function tools need"):
        sent("openai", tools=TOOLS, reasoning_effort="high")


@pytest.mark.parametrize("model", ["gpt-6.1-sol", "gpt-6-astra", "gpt-5.4-mini", "o3"])
def test_other_reasoning_models_keep_their_own_effort(sent, model):
    assert sent("openai", model, max_tokens=9) == {"max_completion_tokens": 9}


def test_geminis_default_gets_no_sampling_settings(sent):
    assert sent("gemini", temperature=0, top_p=0.5, max_tokens=9) == {"max_tokens": 9}


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "gpt-4o-mini"),
        ("openai", "gpt-35-turbo"),
        ("openai", "openai/gpt-6-luna"),
        ("ollama", "gpt-oss:20b"),
        ("ollama", "olmo2"),
        ("gemini", "gemini-3.1-flash-lite"),
        ("anthropic", None),
        ("deepseek", None),
    ],
)
def test_other_models_get_the_settings_as_given(sent, provider, model):
    settings = {"max_tokens": 9, "temperature": 0, "tools": TOOLS}
    assert sent(provider, model, **settings) == settings
