"""Which HTTP requests are taken for model calls, and what is made of their replies."""

import asyncio
import gzip
import json
from contextlib import suppress

import httpx
import pytest
import requests

import runspan
from tests.support import provider_replies as replies
from tests.support.forms import GPT, MESSAGES
from tests.support.http_forms import CONTENTS, FORMATS, HTTP_CLIENTS
from tests.support.model_server import Reply, chat_completion, chat_stream

pytestmark = pytest.mark.usefixtures("tracer")
CHAT = "/v1/chat/completions"
NOTHING = runspan.RunLimits(max_llm_calls=0)


def post(client, url, path, body):
    return asyncio.run(HTTP_CLIENTS[client](url).post(path, body))


@pytest.mark.parametrize("client", HTTP_CLIENTS)
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", {"to": "+15550100", "messages": [{"text": "Your code"}]}),
        ("/v1/messages", {"model": "SM-G991", "messages": ["battery low"]}),
        ("/surveys/7/responses", {"input": "yes", "question": 3}),
        ("/lessons/4/completions", {"prompt": "Rate this lesson"}),
        (CHAT, {"chat_id": 4, "completed": True}),
        (CHAT, [1, 2]),
        ("/api/chat", {"messages": MESSAGES}),
        ("/api/generate", {"prompt": "invoice"}),
        ("/v1/chat", {"message": "hello"}),
        ("/v1/embed", {"url": "https://example.com/video"}),
        ("/v1/batches", {"orders": [1, 2]}),
        ("/v1/videos", {"title": "Holiday", "model": "GoPro"}),
        ("/v1/sessions", {"initial_events": [1]}),
        ("/v1/conversations/7", {"inputs": "hello"}),
        ("/v1/models/resnet:predict", {"instances": [{"content": "x"}]}),
        ("/model/churn/invoke", {"features": [1]}),
        ("/v1/messages/count_tokens", GPT),
        ("/v1/responses/input_tokens", {"model": "gpt-4o-mini", "input": "Hi"}),
    ],
)
def test_another_api_with_a_like_path_is_left_alone(model_server, client, path, body):
    with runspan.run("test", limits=NOTHING) as run:
        post(client, model_server.url, path, body)
    assert (len(model_server.requests), len(run.spans), run.cost_partial) == (1, 1, False)


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
@pytest.mark.parametrize("path", [CHAT, "/forms/responses/12"])
def test_other_methods_are_left_alone(method, path):
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200)))
    with runspan.run("test", limits=NOTHING) as run:
        client.request(method, "http://127.0.0.1:1" + path, json=GPT)
    assert len(run.spans) == 1


@pytest.mark.parametrize(
    ("url", "body", "reply", "provider", "name"),
    [
        ("https://api.deepseek.com/chat/completions/", GPT, {}, "deepseek", "chat gpt-4o-mini"),
        (
            "https://a.openai.azure.com/openai/deployments/ours/chat/completions?api-version=1",
            *({"messages": MESSAGES}, {}, "azure.ai.openai", "chat ours"),
        ),
        (
            "https://gateway.test/v1/projects/p/locations/l/publishers/google/models/g:generateContent",
            *(CONTENTS, {}, "gcp.vertex_ai", "generate_content g"),
        ),
        (
            "https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-v1%3A0/converse",
            *({"messages": MESSAGES}, {}, "aws.bedrock", "chat amazon.nova-v1:0"),
        ),
        ("https://api.openai.com/v1/fine_tuning/jobs", {"model": "m"}, {}, "openai", "job m"),
    ],
)
def test_the_address_tells_the_provider_and_the_model(url, body, reply, provider, name):
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply)))
    with runspan.run("test") as run:
        client.post(url, json=body)
    assert (run.spans[0].name, run.spans[0].attributes["gen_ai.provider.name"]) == (name, provider)


def test_a_body_that_can_be_read_once_is_left_to_the_client(model_server):
    sent = json.dumps(GPT).encode()
    headers = {"content-length": str(len(sent))}
    with runspan.run("test") as run:
        httpx.post(model_server.url + CHAT, content=iter([sent]), headers=headers)
    assert (model_server.requests[0].body, run.usage.total_tokens) == (sent, 120)
    assert run.cost_usd > 0


def test_a_request_to_an_application_in_this_process_is_not_its_model_call(model_server):
    from fastapi import FastAPI

    @(app := FastAPI()).post(CHAT)
    def gateway():
        with runspan.run("gateway"):
            return requests.post(model_server.url + CHAT, json=GPT).json()

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
    with runspan.run("test") as run:
        asyncio.run(client.post(CHAT, json=GPT))
    assert run.usage.total_tokens == 120


def test_a_redirect_is_one_call(model_server):
    moved = Reply(b"", 307, {"location": "/v2" + CHAT})
    model_server.replies(moved, chat_completion())
    with runspan.run("test", limits=runspan.RunLimits(max_llm_calls=1)) as run:
        requests.post(model_server.url + CHAT, json=GPT)
    assert (len(model_server.requests), len(run.events), run.usage.total_tokens) == (2, 1, 120)


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_says_why_and_not_the_key(model_server, stream):
    key = "an ordinary looking pass phrase".replace(" ", "")
    model_server.replies(Reply({"error": {"message": f"{key} is not known here"}}, 401))
    with runspan.run("test") as run:
        headers = {"Authorization": f"Bearer {key}"}
        response = requests.post(model_server.url + CHAT, json=GPT, headers=headers, stream=stream)
        assert key in response.text
    assert run.spans[0].error == "HTTP 401: *** is not known here"
    assert (run.cost_usd, run.cost_partial) == (0, False)


def test_a_key_in_the_address_is_in_no_error():
    key = "anordinarylookingpassphrase"
    with pytest.raises(requests.ConnectionError), runspan.run("test") as run:
        requests.post(f"http://127.0.0.1:1/v1/models/g:generateContent?key={key}", json=CONTENTS)
    assert run.spans[0].status == "error"
    assert key not in repr(run.spans)


SSE = b"".join(chat_stream().body)
GEMINI = "/v1beta/models/gemini-2.5-flash:streamGenerateContent"


@pytest.mark.parametrize("client", HTTP_CLIENTS)
@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        (CHAT, GPT | {"stream": True}, chat_stream()),
        (CHAT, GPT | {"stream": True}, chat_completion()),
        (CHAT, GPT | {"stream": True}, Reply(SSE)),
        (CHAT, GPT, Reply(gzip.compress(json.dumps(chat_completion()).encode()), 200, "gzip")),
        (GEMINI, CONTENTS, Reply(json.dumps([replies.gemini()], indent=1).encode())),
        ("/api/chat", GPT, Reply(b"".join(replies.ollama_stream().body))),
    ],
    ids=["loaded", "not streamed after all", "labelled JSON", "gzip", "a list", "lines"],
)
def test_a_reply_is_read_however_it_is_wrapped(model_server, client, path, body, reply):
    if isinstance(reply, Reply) and reply.headers == "gzip":
        reply = reply._replace(headers={"content-encoding": "gzip"})
    model_server.replies(reply)
    with runspan.run("test") as run:
        post(client, model_server.url, path, body)
    assert (run.usage.total_tokens, run.usage.partial) == (120, False)


CALLS = [("search", {"for": "cats"}), ("add", {"a": 1})]


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("v2/chat", replies.cohere(CALLS)),
        ("v2/chat", replies.cohere_stream(calls=CALLS)),
        ("api/chat", replies.ollama_stream(calls=CALLS)),
    ],
)
def test_tool_calls_are_kept(model_server, name, reply, capture):
    runspan.init(exporters=[], capture_content=capture)
    path, body, _ = FORMATS[name][2]
    model_server.replies(reply)
    with runspan.run("test") as run:
        asyncio.run(HTTP_CLIENTS["httpx"](model_server.url).stream(path, body))

    get = run.spans[0].attributes.get
    assert get("runspan.response.tools") == ("search", "add")
    assert get("gen_ai.response.finish_reasons") == ("tool_calls",)
    if capture:
        parts = json.loads(get("gen_ai.output.messages"))[0]["parts"]
        assert [(part["name"], part["arguments"]) for part in parts] == CALLS


def test_uninstrument_and_suppress_hold_here_too(model_server, tracer):
    with runspan.run("test") as muted, runspan.suppress():
        requests.post(model_server.url + CHAT, json=GPT)
    runspan.uninstrument()
    requests.post(model_server.url + CHAT, json=GPT)
    assert (muted.usage.total_tokens, tracer.events) == (120, [])


KEY = "Zq8vLm2Xp7Rt4Yw9Bn3K"


def sign(request):
    request.headers["authorization"] = f"Bearer {KEY}"
    return request


@pytest.mark.parametrize(
    ("client", "options"),
    [
        (httpx, {"headers": {"api-key": f"{KEY}\n"}}),
        (httpx, {"auth": sign}),
        (httpx, {"headers": {"x-api-key": "the-gateways-own", "authorization": f"Bearer {KEY}"}}),
        (requests, {"headers": {"authorization": f"Bearer {KEY}".encode()}}),
        (requests, {"params": {"key": KEY}}),
    ],
)
def test_a_key_is_masked_however_it_is_sent(model_server, client, options):
    model_server.replies(Reply({"error": {"message": f"No such caller as {KEY}"}}, 401))
    with runspan.run("test") as run, suppress(httpx.LocalProtocolError):
        client.post(model_server.url + CHAT, json=GPT, **options)
    assert "***" in run.spans[0].error and KEY not in repr(run.spans)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"detail": [{"msg": "Field required", "input": GPT}]}, "HTTP 422: Field required"),
        ({"echo": GPT}, "HTTP 422"),
        (f"<html>{GPT}</html>".encode(), "HTTP 422"),
    ],
)
def test_a_refusal_that_quotes_the_request_leaves_no_prompt(model_server, body, error):
    model_server.replies(Reply(body, 422))
    with runspan.run("test") as run:
        requests.post(model_server.url + CHAT, json=GPT)
    assert run.spans[0].error == error


def test_a_hook_that_raises_for_the_status_leaves_it_on_the_span(model_server):
    model_server.replies(Reply({}, 429))
    client = httpx.Client(event_hooks={"response": [httpx.Response.raise_for_status]})
    with pytest.raises(httpx.HTTPStatusError), runspan.run("test") as run:
        client.post(model_server.url + CHAT, json=GPT)
    assert (run.events[0]["http_status"], run.cost_partial) == (429, False)


def answering(reply):
    return httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply)))


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("api.voyageai.com/v1/multimodalembeddings", "embeddings m"),
        ("api.perplexity.ai/async/chat/completions", "job m"),
        ("openrouter.ai/api/v1/images", "generate_content m"),
        ("api.z.ai/api/paas/v4/videos/generations", "generate_content m"),
        ("api.together.xyz/v1/fine-tunes", "job m"),
        ("openrouter.ai/api/v1/presets/mine/chat/completions", None),
        ("aiplatform.googleapis.com/v1/publishers/anthropic/models/count-tokens:rawPredict", None),
    ],
)
def test_other_providers_paths(address, name):
    with runspan.run("test") as run:
        answering({}).post(
            f"https://{address}", json=GPT | {"model": "m", "anthropic_version": "1"}
        )
    assert [span.name for span in run.spans[:-1]] == [name] * bool(name)


@pytest.mark.parametrize("path", ["images/generations", "audio/transcriptions", "rerank"])
def test_a_cost_that_the_reply_states_is_taken_for_every_kind_of_call(path):
    with runspan.run("test") as run:
        client = answering({"usage": {"total_tokens": 5, "cost": 0.04}})
        client.post(f"https://openrouter.ai/api/v1/{path}", json={"model": "m"})
    assert (run.cost_usd, run.cost_partial) == (0.04, False)


def test_enums_that_come_as_numbers_are_read(model_server):
    def outcome(modality, reason):
        details = [{"modality": modality, "tokenCount": 20}]
        reply = replies.gemini(finish=reason, candidatesTokensDetails=details)
        model_server.replies(reply | {"modelVersion": "gemini-2.5-flash-image"})
        with runspan.run("test") as run:
            requests.post(f"{model_server.url}/v1beta/models/g:generateContent", json=CONTENTS)
        return run.cost_usd, run.events[0]["finish_reason"]

    assert outcome(2, 2) == outcome("IMAGE", "MAX_TOKENS") != outcome("TEXT", "MAX_TOKENS")


def test_an_open_model_on_a_server_of_ones_own_has_no_price(model_server):
    model_server.replies(chat_completion(model="gpt-oss-120b"))
    with runspan.run("test") as run:
        requests.post(model_server.url + CHAT, json=GPT | {"model": "gpt-oss-120b"})
    assert (run.cost_usd, run.usage.total_tokens) == (None, 120)


@pytest.mark.parametrize("model", ["gpt-4o-mini", "own"])
def test_what_the_user_recorded_by_hand_still_counts_once(model_server, tracer, model):
    model_server.replies(chat_completion(model=model))

    def ask():
        return requests.post(model_server.url + CHAT, json=GPT | {"model": model}).json()["usage"]

    with runspan.run("stated") as stated, runspan.step("llm_call", model=model) as step:
        step.set(usage=ask(), cost_usd=0.5)
    with runspan.run("emitted") as emitted:
        tracer.emit({"type": "llm_call", "model": model, "usage": ask(), "cost_usd": 0.5})

    assert (stated.usage.total_tokens, stated.cost_usd) == (120, 0.5)
    assert (emitted.usage.total_tokens, emitted.cost_usd) == (
        120,
        0.5 if model == "own" else 2.7e-05,
    )
