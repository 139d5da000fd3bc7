import asyncio
import gc
import json
import pickle

import openai
import pytest

import runspan
from tests.support.model_server import USAGE, Reply, chat_completion, chat_stream

ASK = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "my private question"}]}


def test_a_call_is_one_span_with_the_standard_attributes(model_server, tracer):
    with runspan.run("support") as run:
        reply = model_server.openai().chat.completions.create(**ASK, temperature=0, stop="END")

    assert reply.choices[0].message.content == "Hello"
    span = run.spans[0]
    assert (span.name, span.kind) == ("chat gpt-4o-mini", "CLIENT")
    assert span.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": "gpt-4o-mini",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "server.address": "127.0.0.1",
        "server.port": model_server.port,
        "run_id": run.run_id,
        "runspan.step_index": 1,
        "runspan.request.message_count": 1,
        "openai.api.type": "chat_completions",
        "gen_ai.usage.cost": 2.7e-05,
        "runspan.cost_usd": 0.000027,
    }
    assert (run.usage.total_tokens, run.cost_usd) == (120, 0.000027)
    assert tracer.events[0]["usage"] == USAGE


def test_streams_keep_their_type_and_report_usage_sync_and_async(model_server, tracer):
    model_server.replies(chat_stream())
    stream = model_server.openai().chat.completions.create(**ASK, stream=True)
    assert type(stream) is openai.Stream
    assert tracer.events == []
    chunks = list(stream)

    async def read():
        async with model_server.openai(asynchronous=True) as client:
            return [c async for c in await client.chat.completions.create(**ASK, stream=True)]

    assert asyncio.run(read()) == chunks
    assert [(e["usage"], e["status"], e["streamed"]) for e in tracer.events] == [
        (USAGE, "success", True)
    ] * 2


@pytest.mark.parametrize("cut", ["by event", "in one piece", "in one piece, CRLF"])
@pytest.mark.parametrize("leave", ["break", "close", "drop", "never read"])
def test_a_stream_left_early_is_interrupted(model_server, tracer, leave, cut):
    reply = chat_stream()
    body = b"".join(reply.body).replace(b"\n", b"\r\n" if "CRLF" in cut else b"\n")
    model_server.replies(reply if cut == "by event" else reply._replace(body=body))
    with runspan.run("support") as run:
        stream = model_server.openai().chat.completions.create(**ASK, stream=True)
    if leave == "break":
        with stream:
            for _ in stream:
                break
    elif leave != "never read":
        next(stream)
    if leave == "close":
        stream.close()
    else:
        del stream
        gc.collect()

    (event,) = tracer.events
    assert (event["status"], event["finish_reason"]) == ("interrupted", "interrupted")
    assert (event["usage"], event["run_id"]) == (None, run.run_id)
    assert run.usage.partial


def test_a_stream_asked_for_through_extra_body_has_its_usage(model_server, tracer):
    model_server.replies(chat_stream())
    completions = model_server.openai().chat.completions.with_streaming_response
    with completions.create(**ASK, extra_body={"stream": True}) as response:
        list(response.iter_lines())
    assert [event["usage"] for event in tracer.events] == [USAGE]


def test_an_open_streams_response_can_still_be_pickled(model_server, tracer):
    model_server.replies(chat_stream())
    stream = model_server.openai().chat.completions.create(**ASK, stream=True)
    assert pickle.loads(pickle.dumps(stream.response)).headers == stream.response.headers
    list(stream)
    assert [event["usage"] for event in tracer.events] == [USAGE]


def test_a_stream_that_breaks_is_a_failure(model_server, tracer):
    reply = chat_stream()
    model_server.replies(reply._replace(body=[*reply.body[:2], None]))
    with pytest.raises(Exception, match=r"(?i)connection"):
        list(model_server.openai().chat.completions.create(**ASK, stream=True))
    assert [event["status"] for event in tracer.events] == ["error"]


def test_each_retry_has_its_status_and_wait(model_server, tracer):
    busy = Reply({"error": {"message": "slow down"}}, 429, {"retry-after-ms": "20"})
    model_server.replies(busy, busy._replace(status=503), chat_completion())
    with runspan.run("support") as run:
        model_server.openai(max_retries=2).chat.completions.create(**ASK)

    retries = [event.attributes for event in run.spans[0].events]
    assert [retry["http.response.status_code"] for retry in retries] == [429, 503]
    assert all(retry["runspan.retry.wait_seconds"] >= 0.02 for retry in retries)


def test_the_clients_key_is_masked_in_a_401_whatever_its_format(model_server, tracer):
    key = "correct-horse-battery"
    model_server.replies(Reply({"error": {"message": f"{key} is wrong"}}, 401))
    with pytest.raises(openai.AuthenticationError), runspan.run("support") as run:
        model_server.openai(api_key=key).chat.completions.create(**ASK)

    assert [event["type"] for event in run.events] == ["llm_call", "run_error"]
    assert "*** is wrong" in run.events[1]["message"]
    assert key not in repr(run.spans)
    assert (run.usage.total_tokens, run.usage.partial) == (0, False)


def test_content_is_captured_only_when_asked_for(model_server):
    model_server.replies(chat_completion(tool_calls=[("login", {"password": "swordfish"})]))
    runspan.init(exporters=[], capture_content=True)
    with runspan.run("support") as run:
        model_server.openai().chat.completions.create(**ASK)

    attributes = run.spans[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "my private question"}]}
    ]
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "tool_call", "id": "call_0", "name": "login", "arguments": {"password": "***"}}
    ]
