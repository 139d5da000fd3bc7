"""Each client and form of call, against the same call with tracing off."""

import asyncio
import gc
import json
import re
import time
from itertools import islice

import pytest

import runspan
from tests.support.forms import QUESTION, settled
from tests.support.http_forms import HTTP_FORMS
from tests.support.model_server import Reply
from tests.support.provider_forms import FORMS, both_ways, forms_named

BASIC = [name for name in forms_named("create", "streamed") if "raw" not in name]
STREAMS = [name for name in BASIC if "streamed" in name]


@pytest.mark.parametrize("name", FORMS)
def test_the_call_is_unchanged_and_is_one_span(model_server, name):
    form = FORMS[name]
    model_server.replies(form.reply)
    seen, span, run = both_ways(form, model_server)

    assert isinstance(seen, list), seen
    get = span.attributes.get
    assert (span.status, get("gen_ai.provider.name")) == ("success", form.provider)
    assert (get("gen_ai.usage.input_tokens"), get("gen_ai.usage.output_tokens")) == form.tokens
    assert (get("server.address"), get("server.port")) == ("127.0.0.1", model_server.port)
    assert span.name == f"{get('gen_ai.operation.name')} {get('gen_ai.request.model')}"
    if "embed" in name:
        assert get("gen_ai.embeddings.dimension.count") == 3
    else:
        assert get("gen_ai.response.finish_reasons") == ("stop",)
    streamed = isinstance(form.reply, Reply)
    assert get("gen_ai.request.stream", False) is streamed
    assert (0 < get("gen_ai.response.time_to_first_chunk", 0) < span.duration_ms / 1000) is streamed
    if form.tokens[0]:
        assert (run.cost_usd > 0, run.cost_partial) == (form.provider != "ollama", False)
    assert QUESTION not in repr(span)


@pytest.mark.parametrize("name", BASIC)
def test_a_refusal_is_the_same_exception_and_costs_nothing(model_server, name):
    model_server.replies(Reply({"error": {"code": 429, "message": "slow down"}}, 429))
    (error_class, _), span, run = both_ways(FORMS[name], model_server)

    assert span.attributes["error.type"].endswith(FORMS[name].error_type or error_class.__name__)
    assert (span.status, span.attributes["http.response.status_code"]) == ("error", 429)
    assert (run.usage.total_tokens, run.cost_usd, run.cost_partial) == (0, 0, False)


@pytest.mark.parametrize("name", STREAMS)
def test_a_broken_connection_is_the_same_exception_and_a_failure(model_server, name):
    reply = FORMS[name].reply
    model_server.replies(reply._replace(body=[reply.body[0], None]))
    _, span, run = both_ways(FORMS[name], model_server)

    assert (span.status, run.usage.partial, run.cost_usd) == ("error", True, None)


@pytest.fixture
def quick_collections():
    gc.freeze()  # else each one goes through every SDK's classes
    yield
    gc.unfreeze()


async def open_stream(name, client):
    stream = await settled(FORMS[name].ask(client))
    return stream.get("stream") or stream["body"] if isinstance(stream, dict) else stream


@pytest.mark.usefixtures("quick_collections")
@pytest.mark.parametrize("leave", ["close", "drop"])
@pytest.mark.parametrize(
    "name",
    [n for n in STREAMS if n not in HTTP_FORMS and not re.search("Azure|Vertex|beta", n)],
)
def test_a_stream_left_early_is_interrupted_at_its_last_chunk(model_server, tracer, name, leave):
    model_server.replies(FORMS[name].reply)

    async def leave_early():
        client = FORMS[name].connect(model_server.url)
        with runspan.run("handler") as run:  # the stream outlives it, as in a web handler
            stream = await open_stream(name, client)
        if hasattr(stream, "__anext__"):
            await anext(stream)
        else:
            list(islice(stream, 1))
        left_ns = time.time_ns()
        if leave == "close":
            await settled((getattr(stream, "aclose", None) or stream.close)())
        if leave == "drop" or (name.startswith("Gemini") and name.endswith("async")):
            del stream  # google-genai's async generators do not pass a close on
            gc.collect()
            await asyncio.sleep(0.01)
        return run, left_ns, run.spans

    run, left_ns, (_, span) = asyncio.run(leave_early())
    assert (span.status, span.attributes["run_id"]) == ("interrupted", run.run_id)
    assert span.end_ns <= left_ns
    assert run.usage.partial


@pytest.mark.parametrize("name", BASIC)
def test_a_limit_stops_the_call_before_any_request(model_server, name):
    runspan.instrument()  # limits need no tracer
    limits = runspan.RunLimits(max_llm_calls=0)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits):
        FORMS[name].call(model_server.url)
    assert model_server.requests == []


@pytest.mark.parametrize(
    "name", [name for name in BASIC if "async" not in name and "embed" not in name]
)
def test_content_has_one_shape_everywhere(model_server, name):
    model_server.replies(FORMS[name].reply)
    runspan.init(exporters=[], capture_content=True)
    with runspan.run("test", limits=runspan.RunLimits(max_cost_usd=1)) as run:
        FORMS[name].call(model_server.url)

    attributes = run.spans[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": QUESTION}]}
    ]
    assert json.loads(attributes["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "Hello"}],
            "finish_reason": "stop",
        }
    ]
