"""Tokens, cost and finish reasons, as each provider reports them."""

import json
from itertools import islice

import pytest

import runspan
from tests.support import provider_replies as replies
from tests.support.model_server import Reply, chat_completion, chat_stream, event_stream
from tests.support.provider_forms import FORMS

CHAT, CLAUDE = "OpenAI chat.completions", "Anthropic messages"
CACHED = {
    "input_tokens": 5,
    "cache_read_input_tokens": 1000,
    "cache_creation_input_tokens": 200,
    "output_tokens": 10,
}
REASONED = {
    "prompt_tokens": 1200,
    "completion_tokens": 230,
    "prompt_tokens_details": {"cached_tokens": 1000},
    "completion_tokens_details": {"reasoning_tokens": 200},
}
PARTS = (
    "input_tokens",
    "output_tokens",
    "cache_read.input_tokens",
    "cache_write.input_tokens",
    "reasoning.output_tokens",
)


@pytest.fixture
def span_of(model_server):
    def span_of(form, reply, **options):
        runspan.init(exporters=[], **options)
        model_server.replies(reply)
        with runspan.run("test") as run:
            FORMS[form].call(model_server.url)
        return run.spans[0].attributes

    return span_of


def dollars(micro):
    return pytest.approx(micro / 1e6, rel=1e-9)


@pytest.mark.parametrize(
    ("form", "reply", "counts", "cost"),
    [
        (f"{CLAUDE} create", replies.message(usage=CACHED), (1205, 10, 1000, 200, None), 1215),
        (
            f"{CLAUDE} streamed",
            replies.message_stream(usage=CACHED),
            (1205, 10, 1000, 200, None),
            1215,
        ),
        ("boto3 invoke create", replies.message(usage=CACHED), (1205, 10, 1000, 200, None), 1215),
        (f"{CHAT} create", chat_completion(usage=REASONED), (1200, 230, 1000, None, 200), 243),
        (f"{CHAT} streamed", chat_stream(usage=REASONED), (1200, 230, 1000, None, 200), 243),
        (
            "Gemini create",
            replies.gemini(thoughtsTokenCount=80, cachedContentTokenCount=50),
            (100, 100, 50, None, 80),
            50 * 0.3 + 50 * 0.03 + 100 * 2.5,
        ),
        (
            "boto3 converse create",
            replies.converse(cacheReadInputTokens=1000),
            (1100, 20, 1000, None, None),
            100 * 0.035 + 1000 * 0.00875 + 20 * 0.14,
        ),
    ],
)
def test_totals_include_their_parts_once(span_of, form, reply, counts, cost):
    attributes = span_of(form, reply)
    assert tuple(attributes.get(f"gen_ai.usage.{part}") for part in PARTS) == counts
    assert attributes["runspan.cost_usd"] == dollars(cost)


def claude(**usage):
    return f"{CLAUDE} create", replies.message(usage=replies.TOKENS | usage)


def gpt(usage=None, **fields):
    reply = chat_completion()
    return f"{CHAT} create", reply | {"usage": reply["usage"] | (usage or {})} | fields


@pytest.mark.parametrize(
    ("case", "cost"),
    [
        (claude(service_tier="standard", inference_geo="not_available"), 600),
        (claude(service_tier="priority"), None),
        (claude(inference_geo="us"), None),
        (claude(input_tokens=300_000), 300_000 * 6 + 20 * 22.5),
        (
            claude(
                cache_creation_input_tokens=200, cache_creation={"ephemeral_1h_input_tokens": 200}
            ),
            600 + 200 * 6,
        ),
        (claude(server_tool_use={"web_search_requests": 2}), 600 + 20_000),
        (
            claude(
                iterations=[
                    {"type": "compaction"} | replies.TOKENS,
                    {"type": "message"} | replies.TOKENS,
                ]
            ),
            1200,
        ),
        (gpt(service_tier="default"), 27),
        (gpt(service_tier="priority"), 100 * 0.25 + 20 * 1),
        (gpt(service_tier="scale"), None),
        (gpt({"cost": 0.5}), 500_000),
        (
            gpt({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}),
            2_100_000,
        ),
        (gpt({"cost": {"total_cost": 0.5}}), 500_000),
        (gpt({"cost_in_usd_ticks": 10**10}), 1_000_000),
        (gpt({"cost": -1}), 27),
        (("Vertex create", replies.gemini(trafficType="ON_DEMAND")), 80),
        (("Vertex create", replies.gemini(trafficType="PROVISIONED_THROUGHPUT")), None),
        (
            (
                "Gemini create",
                replies.gemini(promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 100}])
                | {"modelVersion": "gemini-2.0-flash"},
            ),
            100 * 0.7 + 20 * 0.4,
        ),
        (
            (
                "Gemini create",
                replies.gemini(
                    cachedContentTokenCount=50,
                    promptTokensDetails=[{"modality": "IMAGE", "tokenCount": 90}],
                ),
            ),
            66.5,
        ),
        (
            (
                "Gemini create",
                replies.gemini()
                | {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]},
            ),
            35_080,
        ),
        (
            (
                "boto3 converse create",
                replies.converse() | {"performanceConfig": {"latency": "optimized"}},
            ),
            None,
        ),
        (
            ("OpenAI responses create", replies.response(output=[{"type": "web_search_call"}])),
            10_027,
        ),
    ],
)
def test_the_cost_is_at_the_right_rate_or_unknown(span_of, case, cost):
    assert span_of(*case).get("runspan.cost_usd") == (cost and dollars(cost))


def test_running_totals_replace_each_other(span_of):
    chunks = [
        {
            "choices": [{"index": 0, "delta": {"content": "a"}}],
            "usage": {"prompt_tokens": 100, "completion_tokens": n},
        }
        for n in (1, 2, 3)
    ]
    attributes = span_of(f"{CHAT} streamed", event_stream(chunks, done=True))
    assert (attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"]) == (
        100,
        3,
    )
    assert "runspan.status" not in attributes  # no finish reason, but it was read to the end


def test_a_stream_without_usage_leaves_the_total_partial(model_server, tracer):
    model_server.replies(chat_completion(), chat_stream(usage=None))
    with runspan.run("test") as run:
        FORMS[f"{CHAT} create"].call(model_server.url)
        FORMS[f"{CHAT} streamed"].call(model_server.url)

    assert "stream_options" not in model_server.requests[1].json()
    assert (run.events[1]["usage"], run.usage.total_tokens, run.usage.partial) == (None, 120, True)


@pytest.mark.parametrize(
    ("prices", "costs"),
    [
        (None, [0.000027, None]),
        ({"mine": {"input_per_million": 1, "output_per_million": 5}}, [0.000027, 0.0002]),
    ],
)
def test_an_unlisted_model_has_no_cost_until_it_is_given_one(model_server, prices, costs):
    runspan.init(exporters=[], prices=prices)
    model_server.replies(lambda request: chat_completion(model=request.json()["model"]))
    with runspan.run("test") as run, model_server.openai() as client:
        for model in ("gpt-4o-mini", "mine"):
            client.chat.completions.create(model=model, messages=[])

    assert [event["cost_usd"] for event in run.events] == costs
    assert run.cost_partial is (prices is None)


CALLS = [("weather", {"city": "Tromsø", "days": 3}), ("clock", {"zone": "UTC"})]


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize(
    ("form", "whole", "streamed"),
    [
        (CHAT, chat_completion(tool_calls=CALLS), replies.chat_stream_of_calls(CALLS)),
        ("OpenAI responses", replies.response(calls=CALLS), replies.response_stream(calls=CALLS)),
        (CLAUDE, replies.message(calls=CALLS), replies.message_stream(calls=CALLS)),
        ("Gemini", replies.gemini(calls=CALLS), replies.gemini_stream(calls=CALLS)),
        ("boto3 converse", replies.converse(calls=CALLS), replies.converse_stream(calls=CALLS)),
        ("ollama chat", replies.ollama(calls=CALLS), replies.ollama_stream(calls=CALLS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_two_tool_calls_are_the_same_record_streamed_or_not(
    span_of, form, whole, streamed, capture
):
    for ending, reply in (("create", whole), ("streamed", streamed)):
        attributes = span_of(f"{form} {ending}", reply, capture_content=capture)
        assert attributes["runspan.response.tools"] == ("weather", "clock")
        assert attributes["gen_ai.response.finish_reasons"] == ("tool_calls",)
        if capture:
            (message,) = json.loads(attributes["gen_ai.output.messages"])
            assert [(part["name"], part["arguments"]) for part in message["parts"]] == CALLS


@pytest.mark.parametrize(
    ("form", "reply", "reason"),
    [
        (f"{CLAUDE} create", replies.message() | {"stop_reason": "max_tokens"}, "length"),
        (f"{CLAUDE} create", replies.message() | {"stop_reason": "refusal"}, "content_filter"),
        (f"{CLAUDE} create", replies.message() | {"stop_reason": "pause_turn"}, "pause_turn"),
        ("Gemini create", replies.gemini(finish="MAX_TOKENS"), "length"),
        ("Gemini create", replies.gemini(finish="SAFETY"), "content_filter"),
        ("Gemini create", {"promptFeedback": {"blockReason": "OTHER"}}, "content_filter"),
        (
            "boto3 converse create",
            replies.converse() | {"stopReason": "guardrail_intervened"},
            "content_filter",
        ),
        (
            "OpenAI responses create",
            replies.response(
                status="incomplete", incomplete_details={"reason": "max_output_tokens"}
            ),
            "length",
        ),
    ],
)
def test_finish_reasons_use_one_vocabulary(span_of, form, reply, reason):
    assert span_of(form, reply)["gen_ai.response.finish_reasons"] == (reason,)


@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize("line_break", [b"\n", b"\r\n"])
@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("form", [CHAT, "OpenAI responses", CLAUDE])
def test_how_a_stream_is_cut_makes_no_difference(span_of, form, compact, line_break, size):
    words = ["a", ' "error" \\', "\n\ndata: [DONE]\n\n", "ø", '"finish_reason":"x"']
    build = {CHAT: chat_stream, CLAUDE: replies.message_stream}.get(form, replies.response_stream)
    reply = build(words)
    events = [event.replace(b"\n", line_break) for event in reply.body]
    if compact:
        events = [event.replace(b'": ', b'":').replace(b', "', b',"') for event in events]
    body = b"".join(events)
    pieces = events if size == 1 else [body[at : at + size] for at in range(0, len(body), size)]
    attributes = span_of(
        f"{form} streamed", Reply(pieces, 200, reply.headers), capture_content=True
    )

    (message,) = json.loads(attributes["gen_ai.output.messages"])
    assert (message["parts"][0]["content"], message["finish_reason"]) == ("".join(words), "stop")
    assert attributes["gen_ai.usage.output_tokens"] == 20


def test_a_long_stream_left_early_keeps_the_text_that_was_read(model_server):
    runspan.init(exporters=[], capture_content=True)
    words = [f"{number} " for number in range(600)]
    reply = chat_stream(words)
    compact = [event.replace(b'": ', b'":').replace(b', "', b',"') for event in reply.body]
    model_server.replies(reply._replace(body=compact))
    form = FORMS[f"{CHAT} streamed"]
    with runspan.run("test") as run, form.ask(form.connect(model_server.url)) as stream:
        read = "".join(chunk.choices[0].delta.content for chunk in islice(stream, 500))

    (message,) = json.loads(run.spans[0].attributes["gen_ai.output.messages"])
    assert message["parts"][0]["content"] == read == "".join(words[:499])


def test_a_gemini_stream_left_early_has_the_last_totals_that_were_read(model_server, tracer):
    model_server.replies(
        event_stream(
            [replies.gemini("a", finish=None, candidatesTokenCount=n) for n in range(1, 9)]
        )
    )
    form = FORMS["Gemini streamed"]
    client = form.connect(model_server.url)
    with runspan.run("test") as run:
        stream = form.ask(client)
        for _ in range(5):
            next(stream)
        stream.close()

    assert (run.usage.output_tokens, run.usage.partial) == (5, True)
    assert [event["status"] for event in tracer.events] == ["interrupted"]
