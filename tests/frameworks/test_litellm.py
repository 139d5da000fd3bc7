import asyncio
import gc
import json

import litellm
import pytest
from litellm import completion as imported_before_init

import runspan
from tests.support import provider_replies as replies
from tests.support.forms import MESSAGES, QUESTION, chunks, settled
from tests.support.model_server import USAGE, Reply, chat_completion, chat_stream

pytestmark = pytest.mark.filterwarnings("ignore")
AWS = {
    "aws_access_key_id": "testing",
    "aws_secret_access_key": "testing",
    "aws_region_name": "us-east-1",
}
ROUTES = {
    "gpt-4o-mini": ("openai", chat_completion(), chat_stream()),
    "azure/gpt-4o-mini": ("azure.ai.openai", chat_completion(), chat_stream()),
    "groq/llama-3.3-70b-versatile": ("groq", chat_completion(model=""), chat_stream(model="")),
    "anthropic/claude-sonnet-4-5": ("anthropic", replies.message(), replies.message_stream()),
    "gemini/gemini-2.5-flash": ("gcp.gemini", replies.gemini(), replies.gemini_stream()),
    "bedrock/converse/us.amazon.nova-micro-v1:0": (
        "aws.bedrock",
        replies.converse(),
        replies.converse_stream(),
    ),
}
BUSY = Reply({"error": {"message": "slow down"}}, 429, {"retry-after-ms": "10"})


@pytest.fixture
def to(model_server):
    return {"api_base": model_server.url, "api_key": "x"}


def use(function, *args, **kwargs):
    """The reply, or a stream's chunks."""

    async def call():
        reply = await settled(getattr(litellm, function)(*args, **kwargs))
        if not kwargs.get("stream"):
            return reply
        return [type(reply), *reply] if function[0] != "a" else await chunks(reply)

    return asyncio.run(call())


def tokens(span):
    return tuple(span.attributes.get(f"gen_ai.usage.{kind}_tokens") for kind in ("input", "output"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("function", ["completion", "acompletion"])
@pytest.mark.parametrize("model", ROUTES)
def test_a_call_is_unchanged_and_is_one_span(model_server, to, model, function, stream):
    provider, *answers = ROUTES[model]
    model_server.replies(answers[stream])
    options = to | (AWS if "bedrock" in model else {}) | {"stream": stream}

    def seen():
        result = use(function, model, MESSAGES, **options)
        first, rest = (result[0], result[1:]) if stream else (None, [result])
        return first, [(type(each), each.model_dump()["choices"]) for each in rest]

    untraced = seen()
    runspan.init(exporters=[], capture_content=True)
    with runspan.run("test", limits=runspan.RunLimits(max_cost_usd=1)) as run:
        assert seen() == untraced

    before, after = model_server.requests
    assert (before.path, before.body) == (after.path, after.body)
    span, _ = run.spans
    get = span.attributes.get
    assert (span.status, get("gen_ai.provider.name"), tokens(span)) == (
        "success",
        provider,
        (100, 20),
    )
    assert get("gen_ai.response.finish_reasons") == ("stop",)
    assert json.loads(get("gen_ai.output.messages"))[0]["parts"] == [
        {"type": "text", "content": "Hello"}
    ]
    assert (get("gen_ai.response.time_to_first_chunk", 0) > 0) is stream
    assert (run.cost_usd > 0, len(run.events)) == (True, 1)


@pytest.mark.parametrize("prefix", ["", "a"])
@pytest.mark.parametrize(
    ("function", "request_", "reply"),
    [
        ("embedding", {"model": "text-embedding-3-small", "input": ["a"]}, replies.embeddings()),
        (
            "text_completion",
            {"model": "gpt-3.5-turbo-instruct", "prompt": "a"},
            replies.text_completion(),
        ),
        (
            "text_completion",
            {"model": "gpt-3.5-turbo-instruct", "prompt": "a", "stream": True},
            replies.text_completion_stream(),
        ),
        ("responses", {"model": "gpt-4o-mini", "input": "a"}, replies.response()),
        (
            "responses",
            {"model": "gpt-4o-mini", "input": "a", "stream": True},
            replies.response_stream(),
        ),
        ("responses", {"model": "anthropic/claude-sonnet-4-5", "input": "a"}, replies.message()),
        (
            "responses",
            {"model": "anthropic/claude-sonnet-4-5", "input": "a", "stream": True},
            replies.message_stream(),
        ),
    ],
)
def test_the_other_functions(model_server, tracer, to, prefix, function, request_, reply):
    model_server.replies(reply)
    with runspan.run("test") as run:
        use(prefix + function, **request_, **to)

    span, _ = run.spans
    assert (span.status, tokens(span)) == (
        "success",
        (100, None if function == "embedding" else 20),
    )
    assert run.cost_usd > 0


def test_a_name_imported_before_init_is_traced_and_restored(model_server, to):
    model_server.replies(replies.message())
    original = imported_before_init
    tracer = runspan.init(exporters=[runspan.MemoryExporter()])
    imported_before_init("anthropic/claude-sonnet-4-5", MESSAGES, **to)
    runspan.uninstrument()

    assert [event["usage"] for event in tracer.events] == [USAGE]
    assert imported_before_init is original is litellm.completion


@pytest.mark.parametrize("model", ["gpt-4o-mini", "groq/llama-3.3-70b-versatile"])
def test_litellms_guess_at_a_streams_usage_is_not_recorded(model_server, tracer, to, model):
    model_server.replies(chat_stream(usage=None))
    use("completion", model, MESSAGES, stream=True, stream_options={"include_usage": True}, **to)
    assert [(event["usage"], event["status"]) for event in tracer.events] == [(None, "success")]


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_cache_is_counted_once(model_server, tracer, to, stream):
    usage = {
        "input_tokens": 5,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 200,
        "output_tokens": 10,
    }
    model_server.replies((replies.message_stream if stream else replies.message)(usage=usage))
    use("completion", "anthropic/claude-sonnet-4-5", MESSAGES, stream=stream, **to)
    (event,) = tracer.events
    assert (event["usage"]["prompt_tokens"], event["cost_usd"]) == (1205, 0.001215)


@pytest.mark.parametrize("leave", ["close", "drop"])
@pytest.mark.parametrize("model", ["gpt-4o-mini", "anthropic/claude-sonnet-4-5"])
def test_a_stream_left_early_is_interrupted(model_server, tracer, to, model, leave):
    model_server.replies(ROUTES[model][2])
    stream = litellm.completion(model, MESSAGES, stream=True, **to)
    next(stream)
    if leave == "close":
        asyncio.run(stream.aclose())
    else:
        del stream
        for _ in range(100):  # litellm's logging thread holds the stream for a moment
            gc.collect()
            if tracer.events:
                break
    assert [event["status"] for event in tracer.events] == ["interrupted"]


def test_retries_are_one_span(model_server, tracer, to):
    model_server.replies(BUSY, BUSY, chat_completion())
    with runspan.run("test") as run:
        litellm.completion("gpt-4o-mini", MESSAGES, num_retries=1, **to)

    span, _ = run.spans
    assert [event.attributes["http.response.status_code"] for event in span.events] == [429, 429]
    assert (span.status, tokens(span)) == ("success", (100, 20))


@pytest.mark.parametrize("function", ["completion", "acompletion"])
def test_a_fallback_is_priced_as_the_model_that_answered(model_server, tracer, to, function):
    model_server.replies(BUSY._replace(status=400), replies.message())
    with runspan.run("test") as run:
        use(
            function,
            "gpt-4o-mini",
            MESSAGES,
            fallbacks=[{"model": "anthropic/claude-sonnet-4-5"} | to],
            **to,
        )

    span, _ = run.spans
    assert (span.attributes["gen_ai.provider.name"], run.cost_usd) == ("anthropic", 0.0006)


def test_a_cached_answer_costs_nothing(model_server, tracer, to, monkeypatch):
    monkeypatch.setattr(litellm, "cache", litellm.Cache(type="local"))
    with runspan.run("test") as run:
        for _ in range(2):
            litellm.completion("gpt-4o-mini", MESSAGES, caching=True, **to)
    assert (len(model_server.requests), run.usage.total_tokens, len(run.events)) == (1, 120, 2)


@pytest.mark.parametrize("prefix", ["", "a"])
@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.parametrize(
    ("function", "request_", "reply"),
    [
        ("completion", {"messages": MESSAGES}, chat_completion()),
        ("text_completion", {"prompt": "a"}, chat_completion()),
        ("responses", {"input": "a"}, replies.response()),
        ("embedding", {"input": ["a"]}, replies.embeddings()),
    ],
)
def test_a_limit_is_neither_wrapped_nor_retried(
    model_server, tracer, to, prefix, routed, function, request_, reply
):
    model_server.replies(reply)
    checks = []
    limits = runspan.RunLimits(max_llm_calls=1, cancel=lambda: checks.append(1))
    deployments = [
        {"model_name": name, "litellm_params": {"model": name} | to}
        for name in ("gpt-4o", "gpt-4o-mini")
    ]
    router = litellm.Router(deployments, num_retries=2, fallbacks=[{"gpt-4o": ["gpt-4o-mini"]}])
    call = getattr(router if routed else litellm, prefix + function)
    options = request_ | ({} if routed else to | {"num_retries": 2})

    async def twice():
        for _ in range(2):
            await settled(call(model="gpt-4o", **options))

    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits) as run:
        asyncio.run(twice())
    assert (len(model_server.requests), len(checks), run.usage.input_tokens) == (1, 2, 100)


@pytest.mark.parametrize(
    "way_in",
    [
        lambda: litellm.LiteLLM(max_retries=0).chat.completions.create,
        lambda: litellm.completion_with_retries,
    ],
)
def test_litellms_client_and_retry_helper_are_traced(model_server, tracer, to, way_in):
    model_server.replies(replies.message())
    with pytest.raises(runspan.RunLimitExceeded):
        with runspan.run("test", limits=runspan.RunLimits(max_llm_calls=1)) as run:
            for _ in range(2):
                way_in()(model="anthropic/claude-sonnet-4-5", messages=MESSAGES, **to)
    assert (len(model_server.requests), tokens(run.spans[0])) == (1, (100, 20))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("function", "model", "answers"),
    [
        ("acreate", "anthropic/claude-sonnet-4-5", (replies.message(), replies.message_stream())),
        ("acreate", "gpt-4o-mini", (replies.response(), replies.response_stream())),
        ("create", "gpt-4o-mini", (replies.response(), replies.response_stream())),
        ("acreate", "groq/llama-3.3-70b-versatile", ROUTES["groq/llama-3.3-70b-versatile"][1:]),
        ("create", "groq/llama-3.3-70b-versatile", ROUTES["groq/llama-3.3-70b-versatile"][1:]),
    ],
)
def test_the_messages_interface(model_server, tracer, to, function, model, answers, stream):
    model_server.replies(answers[stream])
    create = getattr(litellm.anthropic.messages, function)

    async def call():
        reply = await settled(create(50, MESSAGES, model, stream=stream, **to))
        if stream:
            await chunks(reply) if function == "acreate" else list(reply)

    with runspan.run("test") as run:
        asyncio.run(call())
    span, _ = run.spans
    assert (span.status, tokens(span), run.cost_usd > 0) == ("success", (100, 20), True)


def test_cancelling_stops_litellms_own_retries(model_server, tracer, to):
    model_server.replies(BUSY)
    limits = runspan.RunLimits(cancel=lambda: bool(model_server.requests))
    with pytest.raises(runspan.RunCancelled), runspan.run("test", limits=limits):
        litellm.completion("gpt-4o-mini", MESSAGES, num_retries=3, **to)
    assert len(model_server.requests) == 1


def test_under_a_framework_the_three_layers_are_one_span(model_server, tracer, to):
    with runspan.run("test") as run:
        with runspan.step("llm_call", model="gpt-4o-mini"):
            litellm.completion("gpt-4o-mini", MESSAGES, **to)

    span, _ = run.spans
    assert (tokens(span), span.attributes["server.port"]) == ((100, 20), model_server.port)
    assert (span.attributes["gen_ai.provider.name"], run.cost_usd) == ("openai", 0.000027)
    assert QUESTION not in repr(span)


@pytest.mark.parametrize("stream", [False, True])
def test_the_users_price_wins_over_litellms(model_server, to, stream):
    prices = {"claude-sonnet-4-5": {"input_per_million": 1, "output_per_million": 1}}
    tracer = runspan.init(exporters=[runspan.MemoryExporter()], prices=prices)
    model_server.replies(replies.message_stream() if stream else replies.message())
    use("completion", "anthropic/claude-sonnet-4-5", MESSAGES, stream=stream, **to)
    assert tracer.events[0]["cost_usd"] == 0.00012
