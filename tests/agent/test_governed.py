import asyncio
import threading
from types import SimpleNamespace

import openai
import pytest

import runspan
from runspan import LLMResponse, RunLimitExceeded, RunLimits, governed_chat
from runspan.testing import ScriptedLLM
from tests.support.model_server import USAGE, Reply, chat_completion, chat_stream, event_stream
from tests.support.provider_replies import embeddings

MESSAGES = [{"role": "user", "content": "Hi"}]


class Answering:
    model = "gpt-4o-mini"

    def __init__(self, reply):
        self.reply, self.calls = reply, 0

    async def chat(self, messages):
        self.calls += 1
        return self.reply


class OverSdk:
    """A client of the user's own, which drops the usage and tries again after a failure."""

    model = "gpt-4o-mini"

    def __init__(self, server, attempts=1, after_failure=lambda: None):
        self.server, self.attempts, self.after_failure = server, attempts, after_failure

    async def chat(self, messages):
        async with self.server.openai(asynchronous=True) as client:
            for _ in range(self.attempts):
                try:
                    reply = await client.chat.completions.create(
                        model=self.model, messages=messages
                    )
                    return reply.choices[0].message.content
                except openai.APIError:
                    self.after_failure()


def ask(llm, messages=MESSAGES, **options):
    return asyncio.run(governed_chat(llm, messages, **options))


def test_outside_a_run_it_only_passes_through(tracer):
    llm = ScriptedLLM(["Hello"])
    assert ask(llm, tracer=tracer, origin="rag", temperature=0).content == "Hello"
    assert llm.requests == [{"messages": MESSAGES, "temperature": 0}]
    assert tracer.events == []


def test_the_call_is_recorded_with_its_origin_by_the_given_tracer():
    tracer = runspan.Tracer()
    with runspan.run("job") as run:
        ask(ScriptedLLM(["Hello"], model="gpt-4o-mini", usage=USAGE), tracer=tracer, origin="rag")
    (event,) = tracer.events
    assert (event["origin"], event["usage"], event["run_id"]) == ("rag", USAGE, run.run_id)
    assert run.cost_usd == 0.000027


def test_an_instrumented_sdk_inside_is_counted_once(tracer, model_server):
    model_server.replies(Reply({}, 500), chat_completion())
    with runspan.run("job", limits=RunLimits(max_llm_calls=1)) as run:
        assert ask(OverSdk(model_server, attempts=2), origin="rag") == "Hello"
    (event,) = tracer.events
    assert (event["origin"], event["status"], run.usage.total_tokens) == ("rag", "success", 120)


def test_a_clients_own_retry_loop_can_be_cancelled(tracer, model_server):
    model_server.replies(Reply({}, 500))
    flag = threading.Event()
    with pytest.raises(runspan.RunCancelled), runspan.run("job", limits=RunLimits(cancel=flag)):
        ask(OverSdk(model_server, attempts=5, after_failure=flag.set))
    assert len(model_server.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        LLMResponse("Hello", usage=USAGE),
        SimpleNamespace(content="Hello", usage=SimpleNamespace(**USAGE)),
        chat_completion(),
        openai.types.chat.ChatCompletion(**chat_completion()),
        {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 20}},
    ],
)
def test_usage_is_read_from_any_usual_reply_which_is_returned_as_it_is(tracer, reply):
    with runspan.run("job"):
        assert ask(Answering(reply)) is reply
    assert tracer.events[0]["usage"] == USAGE


CACHED = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}
ANTHROPICS = {"input_tokens": 5, "output_tokens": 10} | CACHED
COMPACTION = {"type": "compaction", "input_tokens": 1000, "output_tokens": 100}


@pytest.mark.parametrize("way", ["governed_chat", "emit"])
@pytest.mark.parametrize(
    ("usage", "tokens", "cost"),
    [
        (ANTHROPICS | {"service_tier": "standard"}, 1215, 0.001215),
        ({"prompt_tokens": 1205, "completion_tokens": 10} | CACHED, 1215, 0.001215),
        (ANTHROPICS | {"cache_creation": {"ephemeral_1h_input_tokens": 200}}, 1215, 0.001665),
        (ANTHROPICS | {"iterations": [COMPACTION]}, 2315, 0.005715),
        (ANTHROPICS | {"service_tier": "priority"}, 1215, None),
    ],
    ids=["as sent", "as agentmaker adapts it", "one-hour cache", "compaction", "unlisted tier"],
)
def test_anthropics_usage_costs_the_same_without_its_sdk(tracer, way, usage, tokens, cost):
    reply = {"model": "claude-sonnet-4-5", "usage": usage}
    with runspan.run("job", limits=RunLimits(max_cost_usd=1)) as run:
        if way == "emit":
            tracer.emit({"type": "llm_call"} | reply)
        else:
            ask(SimpleNamespace(model=reply["model"], chat=lambda _: reply))
        assert (run.usage.total_tokens, run.cost_usd) == (tokens, cost)
        ask(Answering("The cap is still kept, by an estimate if need be"))


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_pays_for_the_tier_that_served_it_with_no_client_patched(model_server, stream):
    tier = {"service_tier": "priority"}
    chunk = {"choices": [{"delta": {"content": "Hello"}, "finish_reason": "stop"}], "usage": USAGE}
    model_server.replies(event_stream([chunk | tier]) if stream else chat_completion() | tier)
    llm, tracer = (
        runspan.LLMClient("openai", "gpt-4o-mini", "x", model_server.url),
        runspan.Tracer(),
    )
    assert "".join(runspan.Agent("a", llm, tracer=tracer).run("Hi", stream=stream)) == "Hello"
    assert tracer.events[0]["cost_usd"] == 0.000045


def test_a_plain_chat_method_works_too(tracer):
    with runspan.run("job"):
        assert ask(SimpleNamespace(chat=str.upper), "hello") == "HELLO"
    assert [event["type"] for event in tracer.events] == ["llm_call"]


def test_limits_are_checked_before_and_the_token_cap_after():
    llm = Answering(LLMResponse(usage=USAGE))
    with runspan.run("job", limits=RunLimits(max_tokens=100)) as run:
        for _ in range(2):
            with pytest.raises(RunLimitExceeded, match="max_tokens=100: 120 used"):
                ask(llm)
    assert (llm.calls, run.usage.total_tokens) == (1, 120)


@pytest.mark.parametrize("limits", [RunLimits(max_tokens=1200), RunLimits(max_cost_usd=0.0002)])
@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("x" * 2000, None),
        ([SimpleNamespace(role="user", content="x" * 2000)], object()),
        (MESSAGES, "x" * 2000),
        (MESSAGES, {"usage": {"total_tokens": 500}}),
    ],
    ids=["text prompt", "message objects", "text reply", "bare total"],
)
def test_a_reply_without_usage_cannot_slip_past_a_cap(limits, prompt, reply):
    llm = Answering(reply)
    with pytest.raises(RunLimitExceeded), runspan.run("job", limits=limits):
        for _ in range(10):
            ask(llm, prompt)
    assert 1 <= llm.calls <= 3


def test_a_cost_cap_refuses_a_client_that_names_no_model():
    limits = RunLimits(max_cost_usd=1)
    with pytest.raises(RunLimitExceeded, match="names no model"), runspan.run("j", limits=limits):
        ask(SimpleNamespace(chat=pytest.fail))


def test_the_clients_error_is_the_callers(tracer):
    error = ConnectionError("down")
    with pytest.raises(ConnectionError) as caught, runspan.run("job"):
        ask(ScriptedLLM([error]))
    assert caught.value is error
    assert tracer.events[0]["status"] == "error"


def test_a_stream_that_chat_returns_counts_once_it_is_read(tracer, model_server):
    class Streaming:
        async def chat(self, messages):
            return model_server.openai().chat.completions.create(
                model="gpt-4o-mini", messages=messages, stream=True
            )

    model_server.replies(chat_stream())
    with runspan.run("job") as run:
        list(ask(Streaming()))
    assert [(event["usage"], event["status"]) for event in run.events] == [(USAGE, "success")]


def test_a_stream_that_cannot_be_followed_counts_1000_tokens():
    with pytest.raises(RunLimitExceeded), runspan.run("job", limits=RunLimits(max_tokens=1000)):
        ask(Answering(iter(["Hello"])))


def test_an_embedding_on_the_way_is_a_call_of_its_own(tracer, model_server):
    class Caching:
        async def chat(self, messages):
            client = model_server.openai()
            client.embeddings.create(model="text-embedding-3-small", input="Hi")
            return client.chat.completions.create(model="gpt-4o-mini", messages=messages)

    model_server.replies(embeddings(), chat_completion())
    with runspan.run("job") as run:
        ask(Caching())
    steps = [span.name for span in run.spans[:-1]]
    assert steps == ["embeddings text-embedding-3-small", "chat gpt-4o-mini"]
