"""Calls that spend money without saying how much, and the free calls beside them."""

from functools import partial
from operator import attrgetter

import pytest

import runspan
from tests.support import provider_clients as clients
from tests.support import provider_replies as replies
from tests.support.forms import GPT, MESSAGES, QUESTION
from tests.support.model_server import event_stream

pytestmark = [pytest.mark.usefixtures("tracer"), pytest.mark.filterwarnings("ignore")]
CLIENTS = {
    "openai": partial(clients.stainless, "OpenAI"),
    "anthropic": partial(clients.stainless, "Anthropic"),
    "gemini": clients.gemini,
    "vertex": partial(clients.gemini, vertex=True),
    "runtime": clients.bedrock,
    "agents": partial(clients.bedrock, service="bedrock-agent-runtime"),
    "bedrock": partial(clients.bedrock, service="bedrock"),
}
SAID = [{"type": "user.message", "content": [{"type": "text", "text": QUESTION}]}]
FLASH = {"model": "gemini-2.5-flash"}
AGENT = {"agentId": "A" * 10, "agentAliasId": "B" * 10, "sessionId": "s1", "inputText": QUESTION}
BATCH = {"input_file_id": "f", "endpoint": "/v1/responses", "completion_window": "24h"}
PAID = {
    "openai batches.create": ("batch", BATCH),
    "openai videos.create": ("generate_content", {"model": "sora-2", "prompt": QUESTION}),
    "openai videos.remix": ("generate_content", {"video_id": "v", "prompt": QUESTION}),
    "openai decisions.create": ("decision", {"model": "gpt-5", "input": "x", "questions": []}),
    "openai beta.threads.runs.create": ("hosted_agent", {"thread_id": "t", "assistant_id": "a"}),
    "openai beta.threads.create_and_run": ("hosted_agent", {"assistant_id": "a"}),
    "openai beta.threads.runs.submit_tool_outputs": (
        "hosted_agent",
        {"run_id": "r", "thread_id": "t", "tool_outputs": []},
    ),
    "openai beta.agents.sessions.create": ("hosted_agent", {"agent_id": "a", "input": QUESTION}),
    "openai fine_tuning.jobs.create": ("job", {"model": "gpt-4.1", "training_file": "f"}),
    "openai evals.runs.create": ("job", {"eval_id": "e", "data_source": {}}),
    "anthropic messages.batches.create": (
        "batch",
        {"requests": [{"custom_id": "1", "params": GPT}]},
    ),
    "anthropic beta.sessions.events.send": ("hosted_agent", {"session_id": "s", "events": SAID}),
    "gemini batches.create": ("batch", FLASH | {"src": "files/f"}),
    "gemini caches.create": ("job", FLASH | {"config": {"contents": QUESTION}}),
    "vertex models.generate_videos": (
        "generate_content",
        {"model": "veo-3.0-generate-001", "source": {"prompt": QUESTION}},
    ),
    "gemini interactions.create": ("hosted_agent", {"agent": "deep-research", "input": QUESTION}),
    "runtime start_async_invoke": (
        "job",
        {
            "modelId": "amazon.nova-reel-v1:0",
            "modelInput": {},
            "outputDataConfig": {"s3OutputDataConfig": {"s3Uri": "s3://bucket"}},
        },
    ),
    "agents retrieve_and_generate": ("hosted_agent", {"input": {"text": QUESTION}}),
}
FREE = {
    "openai models.list": {},
    "openai batches.retrieve": {"batch_id": "b"},
    "openai batches.cancel": {"batch_id": "b"},
    "openai moderations.create": {"input": QUESTION},
    "openai conversations.create": {"items": MESSAGES},
    "openai chat.completions.update": {"completion_id": "c", "metadata": {}},
    "openai beta.threads.messages.create": {"thread_id": "t", "role": "user", "content": "x"},
    "openai beta.agents.sessions.create": {"agent_id": "a"},
    "anthropic messages.count_tokens": {"model": replies.CLAUDE, "messages": MESSAGES},
    "anthropic beta.sessions.events.send": {
        "session_id": "s",
        "events": [{"type": "user.interrupt"}],
    },
    "gemini models.count_tokens": FLASH | {"contents": QUESTION},
    "bedrock list_foundation_models": {},
}


def method_named(name, server):
    client, method = name.split()
    server.replies({"id": "job_1", "name": "jobs/1", "status": "queued", "data": []})
    client = CLIENTS[client](server.url)
    try:
        attrgetter(method)(client)
    except AttributeError:
        pytest.skip("this version of the SDK has no such method")
    return lambda **arguments: attrgetter(method)(client)(**arguments)


@pytest.mark.parametrize("name", PAID)
def test_it_is_a_call_of_unknown_cost(model_server, name):
    (operation, arguments), call = PAID[name], method_named(name, model_server)
    limits = runspan.RunLimits(max_llm_calls=1)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits) as run:
        call(**arguments)
        call(**arguments)

    span, *_ = [span for span in run.spans if span.scope is None]
    assert (len(model_server.requests), run.events[0]["type"]) == (1, "llm_call")
    assert (span.attributes["gen_ai.operation.name"], span.status) == (operation, "success")
    assert (run.cost_usd, run.cost_partial, run.usage.partial) == (None, True, True)
    assert QUESTION not in repr(span)


@pytest.mark.parametrize("name", PAID)
def test_a_cost_cap_refuses_it(model_server, name):
    call, limits = method_named(name, model_server), runspan.RunLimits(max_cost_usd=100)
    with pytest.raises(runspan.RunLimitExceeded, match="per_call"):
        with runspan.run("test", limits=limits):
            call(**PAID[name][1])
    assert model_server.requests == []


def test_a_price_for_each_call_lets_it_through(model_server):
    runspan.init(exporters=[], prices={"batch": {"per_call": 2}})
    call = method_named("openai batches.create", model_server)
    with pytest.raises(runspan.RunLimitExceeded, match="4 used"):
        with runspan.run("test", limits=runspan.RunLimits(max_cost_usd=3)):
            while True:
                call(**BATCH)


@pytest.mark.parametrize("name", FREE)
def test_a_free_call_is_left_alone(model_server, name):
    call = method_named(name, model_server)
    with runspan.run("test", limits=runspan.RunLimits(max_llm_calls=0)) as run:
        call(**FREE[name])
    assert (len(model_server.requests), run.events, run.cost_partial) == (1, [], False)


def test_an_assistants_stream_is_one_span_for_as_long_as_it_is_read(model_server):
    client, begun = model_server.openai(), {"type": "thread.run.created", "id": "run_1"}
    model_server.replies(event_stream([begun, {"type": "thread.run.completed"}], named=True))
    with runspan.run("test") as run:
        stream = client.beta.threads.runs.create("t", assistant_id="a", stream=True)
        assert (run.spans, len(list(stream))) == ([], 2)
    assert run.spans[0].attributes["gen_ai.response.id"] == "run_1"


def test_a_bedrock_agents_stream_is_too(model_server):
    model_server.replies(replies.aws_stream([replies.aws_frame("chunk", {"bytes": "SGk="})]))
    with runspan.run("test") as run:
        events = CLIENTS["agents"](model_server.url).invoke_agent(**AGENT)["completion"]
        assert (run.spans, list(events)) == ([], [{"chunk": {"bytes": b"Hi"}}])
    assert (run.spans[0].name, run.spans[0].status) == ("hosted_agent", "success")
