"""Whatever a caller passes or a server sends, the SDK does as it would untraced."""

import asyncio
import contextlib
import copy
import io
import json
import logging
import random

import openai
import pytest
from opentelemetry import trace

import runspan
from tests.support import provider_clients as clients
from tests.support import provider_replies as replies
from tests.support.forms import GPT, MESSAGES
from tests.support.model_server import Reply, chat_completion, chat_stream, event_stream
from tests.support.provider_forms import CLAUDE, FORMS, GEMINI, INVOKE, NOVA, both_ways

ODD = [None, [], {}, [None], [[]], "text", 7, -1, 1.5, True, {"a": None}]
CALLS = [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize(
    "body",
    [
        {"choices": None},
        {"choices": [None]},
        {"choices": [{"delta": None, "message": None}], "usage": None},
    ],
)
@pytest.mark.parametrize("ending", ["create", "streamed"])
def test_nulls(model_server, body, ending):
    model_server.replies(body if ending == "create" else event_stream([body], done=True))
    _, span, run = both_ways(FORMS[f"OpenAI chat.completions {ending}"], model_server)
    assert (span.status, run.usage.total_tokens, run.usage.partial) == ("success", None, True)


def failing_after(reply, last):
    return reply._replace(body=[*reply.body[:-2], last])


@pytest.mark.parametrize(
    ("form", "reply", "kind"),
    [
        ("OpenAI chat.completions create", {"error": {"code": "busy", "message": "later"}}, "busy"),
        (
            "OpenAI chat.completions streamed",
            failing_after(chat_stream(), b'data: {"error":{"type":"busy","message":"later"}}\n\n'),
            "busy",
        ),
        (
            "OpenAI responses streamed",
            failing_after(
                replies.response_stream(),
                b'data: {"type":"error","code":"busy","message":"later"}\n\n',
            ),
            "busy",
        ),
        (
            "Anthropic messages streamed",
            failing_after(
                replies.message_stream(),
                b"event: error\n"
                b'data: {"type":"error","error":{"type":"busy","message":"later"}}\n\n',
            ),
            "busy",
        ),
        (
            "boto3 converse streamed",
            failing_after(
                replies.converse_stream(),
                replies.aws_frame("throttlingException", {"message": "later"}, "exception"),
            ),
            "throttlingException",
        ),
        (
            "ollama chat streamed",
            failing_after(replies.ollama_stream(), b'{"error":"later"}\n'),
            "_OTHER",
        ),
    ],
)
def test_an_error_inside_a_200_is_a_failure(model_server, form, reply, kind):
    model_server.replies(reply)
    _, span, _ = both_ways(FORMS[form], model_server)
    assert span.attributes["error.type"].endswith(kind)
    assert "later" in span.error


def spoil(document, chance):
    """Replace one value, anywhere in the document."""
    place = document = copy.deepcopy(document)
    while True:
        key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (place[key] and isinstance(place[key], dict | list)) or chance.random() < 0.25:
            place[key] = chance.choice(ODD)
            return document
        place = place[key]


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("OpenAI chat.completions create", chat_completion(tool_calls=CALLS)),
        ("OpenAI responses create", replies.response(calls=CALLS)),
        ("OpenAI embeddings create", replies.embeddings()),
        ("Anthropic messages create", replies.message(calls=CALLS)),
        ("Anthropic messages streamed", replies.message_events(calls=CALLS)),
        ("Gemini create", replies.gemini(calls=CALLS)),
        ("boto3 invoke create", replies.message(calls=CALLS)),
        ("ollama chat create", replies.ollama(calls=CALLS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_value_anywhere_in_a_reply_is_one_span_and_no_error_of_ours(model_server, name, reply):
    runspan.init(exporters=[], capture_content=True)
    form, chance = FORMS[name], random.Random(name)

    async def use_many():
        client = form.connect(model_server.url)
        for _ in range(40):
            if isinstance(reply, list):
                events = [spoil(event, chance) | {"type": event["type"]} for event in reply]
                model_server.replies(event_stream(events, named=True))
            else:
                model_server.replies(spoil(reply, chance))
            with contextlib.suppress(Exception):
                await form.use(client)

    with runspan.run("test") as run:
        asyncio.run(use_many())
    assert len(run.events) == 40


@pytest.mark.parametrize("absent", [openai.NOT_GIVEN, openai.Omit(), None])
def test_absent_settings_are_left_out_and_a_zero_is_kept(model_server, tracer, absent, caplog):
    settings = dict.fromkeys(["top_p", "seed", "stop", "tools", "n", "response_format"], absent)
    with runspan.run("test") as run:
        clients.stainless("OpenAI", model_server.url).chat.completions.create(
            **GPT, **settings, temperature=0
        )

    asked = {k: v for k, v in run.spans[0].attributes.items() if k.startswith("gen_ai.request.")}
    assert asked == {"gen_ai.request.model": "gpt-4o-mini", "gen_ai.request.temperature": 0.0}
    assert not caplog.records


def test_arguments_that_can_be_read_once_reach_the_server(model_server):
    runspan.init(exporters=[], capture_content=True)
    model_server.replies(chat_completion(), replies.message())
    with runspan.run("test") as run:
        once = {"messages": iter(MESSAGES)}
        clients.stainless("OpenAI", model_server.url).chat.completions.create(**GPT | once)
        once = {"messages": iter(MESSAGES)}
        clients.stainless("Anthropic", model_server.url).messages.create(**CLAUDE | once)
        file = {"body": io.BytesIO(INVOKE["body"].encode())}
        body = clients.bedrock(model_server.url).invoke_model(**INVOKE | file)["body"]
        assert json.load(body) == replies.message()

    assert [request.json()["messages"] for request in model_server.requests] == [MESSAGES] * 3
    assert run.usage.total_tokens == 360


def test_bedrocks_body_need_not_be_read(model_server, tracer):
    counts = {"x-amzn-bedrock-input-token-count": "100", "x-amzn-bedrock-output-token-count": "20"}
    model_server.replies(Reply(replies.message(), 200, counts))
    clients.bedrock(model_server.url).invoke_model(**INVOKE)
    assert [(e["status"], e["cost_usd"]) for e in tracer.events] == [("success", 0.0006)]


def test_bedrocks_stream_can_be_read_in_two_loops(model_server, tracer):
    model_server.replies(replies.converse_stream())
    stream = clients.bedrock(model_server.url).converse_stream(**NOVA)["stream"]
    assert "messageStart" in next(iter(stream))
    assert "metadata" in list(stream)[-1]
    assert [(e["status"], e["usage"]["total_tokens"]) for e in tracer.events] == [("success", 120)]


def test_other_requests_are_no_spans(model_server, tracer):
    model_server.replies({"input_tokens": 1, "totalTokens": 1, "data": [], "models": []})
    url = model_server.url
    clients.stainless("OpenAI", url).models.list()
    clients.stainless("Anthropic", url).messages.count_tokens(model="m", messages=MESSAGES)
    (gemini := clients.gemini(url)).models.count_tokens(**GEMINI)
    gemini.close()
    clients.ollama(url).list()
    clients.bedrock(url, service="bedrock").list_foundation_models()
    assert (len(model_server.requests), tracer.events) == (5, [])


def test_a_stream_may_be_closed_by_another_task(model_server, backend, caplog):
    tracer = runspan.init()
    model_server.replies(chat_stream())

    async def hand_over():
        client = clients.stainless("OpenAI", model_server.url, asynchronous=True)
        with backend.tracer.start_as_current_span("request") as current:
            stream = await client.chat.completions.create(**GPT, stream=True)
            await asyncio.create_task(stream.close())
            assert trace.get_current_span() is current

    asyncio.run(hand_over())
    assert [event["status"] for event in tracer.events] == ["interrupted"]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    "name", ["Anthropic messages create", "Gemini create", "boto3 converse create"]
)
def test_each_retry_has_its_status_and_wait(model_server, tracer, name, monkeypatch):
    busy = Reply(
        {"error": {"code": 429}},
        429,
        {"retry-after-ms": "10", "x-amzn-errortype": "ThrottlingException"},
    )
    model_server.replies(
        busy, Reply({"error": {"code": 503}}, 503, {"retry-after-ms": "10"}), FORMS[name].reply
    )
    monkeypatch.setattr(
        "botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0.01
    )
    options = {
        "Anthropic": {"max_retries": 2},
        "Gemini": {"retry_options": {"attempts": 3, "initial_delay": 0.01, "max_delay": 0.01}},
        "boto3": {"attempts": 3},
    }[name.split()[0]]
    with runspan.run("test") as run:
        asyncio.run(FORMS[name].use(FORMS[name].connect(model_server.url, **options)))

    span, _ = run.spans
    retries = [event.attributes for event in span.events]
    assert [retry["http.response.status_code"] for retry in retries] == [429, 503]
    assert all(retry["runspan.retry.wait_seconds"] >= 0.01 for retry in retries)
    assert (span.status, span.attributes["runspan.retry_count"]) == ("success", 2)


@pytest.mark.parametrize("name", ["Anthropic messages create", "Gemini create"])
def test_the_clients_key_is_masked_in_an_error_whatever_its_format(model_server, tracer, name):
    key, form = "correct-horse-battery", FORMS[name]
    model_server.replies(Reply({"error": {"message": f"{key} is wrong"}}, 401))
    with pytest.raises(Exception, match=key):
        asyncio.run(form.use(form.connect(model_server.url, api_key=key)))
    assert "*** is wrong" in tracer.events[0]["message"]
