"""Images, speech, transcription and rerank: each at its own kind of price."""

import json

import httpx
import pytest
import requests
from genai_prices import Usage, calc_price

import runspan
from tests.support import provider_clients as clients
from tests.support.forms import QUESTION, Form, asking, chunks, part, whole, within
from tests.support.model_server import Reply, event_stream
from tests.support.provider_forms import both_ways

AUDIO = Reply(b"ID3" + bytes(5000), 200, {"content-type": "audio/mpeg"})
PIXELS = "cGl4ZWxz" * 50
DRAWN = {
    "input_tokens": 300,
    "input_tokens_details": {"text_tokens": 50, "image_tokens": 250},
    "output_tokens": 4000,
    "total_tokens": 4300,
}
HEARD = {
    "type": "tokens",
    "input_tokens": 100,
    "input_token_details": {"audio_tokens": 90, "text_tokens": 10},
    "output_tokens": 20,
    "total_tokens": 120,
}
IMAGE = {"model": "gpt-image-2", "prompt": QUESTION}
SPEECH = {"model": "tts-1", "input": QUESTION, "voice": "alloy"}
RECORDING = {"file": ("a.wav", b"RIFF" + bytes(100))}
PICTURE = {"created": 1, "data": [{"b64_json": PIXELS}], "usage": DRAWN}


def listed(model, **usage):
    return float(calc_price(Usage(**usage), model, provider_id="openai").total_price)


async def read_audio(response):
    return await part("read", whole, response)


IMAGE_COST = listed(
    "gpt-image-2",
    input_tokens=300,
    input_image_tokens=250,
    output_tokens=4000,
    output_image_tokens=4000,
)
HEARD_COST = listed("gpt-4o-transcribe", input_tokens=100, input_audio_tokens=90, output_tokens=20)
SPEECH_COST = listed("tts-1", input_characters=len(QUESTION))
# The call, its reply, how that is read, and the span's name, tokens and cost.
CASES = {
    "image": (
        *(asking("images.generate", IMAGE), PICTURE, whole),
        *("generate_content gpt-image-2", 4300, IMAGE_COST),
    ),
    "image edit": (
        *(asking("images.edit", IMAGE, image=("a.png", b"PNG")), PICTURE, whole),
        *("generate_content gpt-image-2", 4300, IMAGE_COST),
    ),
    "image streamed": (
        asking("images.generate", IMAGE, stream=True),
        event_stream(
            [
                {"type": "image_generation.partial_image", "b64_json": PIXELS},
                {"type": "image_generation.completed", "b64_json": PIXELS, "usage": DRAWN},
            ]
        ),
        *(chunks, "generate_content gpt-image-2", 4300, IMAGE_COST),
    ),
    "speech": (
        *(asking("audio.speech.create", SPEECH), AUDIO, read_audio),
        *("generate_content tts-1", 0, SPEECH_COST),
    ),
    "speech streamed": (
        *(asking("audio.speech.with_streaming_response.create", SPEECH), AUDIO),
        *(lambda manager: within(read_audio, manager), "generate_content tts-1", 0, SPEECH_COST),
    ),
    "speech whose tokens are not told": (
        *(asking("audio.speech.create", SPEECH | {"model": "gpt-4o-mini-tts"}), AUDIO, read_audio),
        *("generate_content gpt-4o-mini-tts", None, None),
    ),
    "transcription by time": (
        asking("audio.transcriptions.create", RECORDING, model="whisper-1"),
        *({"text": "Hello", "usage": {"type": "duration", "seconds": 90}}, whole),
        *("transcription whisper-1", 0, 0.009),
    ),
    "translation": (
        asking("audio.translations.create", RECORDING, model="whisper-1"),
        *({"text": "Hello", "duration": 30.0}, whole, "transcription whisper-1", 0, 0.003),
    ),
    "transcription as text": (
        asking("audio.transcriptions.create", RECORDING, model="whisper-1", response_format="text"),
        *(Reply(b"Hello", 200, {"content-type": "text/plain"}), whole),
        *("transcription whisper-1", None, None),
    ),
    "transcription streamed": (
        asking("audio.transcriptions.create", RECORDING, model="gpt-4o-transcribe", stream=True),
        event_stream(
            [
                {"type": "transcript.text.delta", "delta": "Hello"},
                {"type": "transcript.text.done", "text": "Hello", "usage": HEARD},
            ]
        ),
        *(chunks, "transcription gpt-4o-transcribe", 120, HEARD_COST),
    ),
}


def form_of(name, asynchronous=False):
    ask, reply, read, *_ = CASES[name]
    return Form(
        "openai", lambda url: clients.stainless("OpenAI", url, asynchronous), ask, reply, read
    )


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_call_is_unchanged_and_has_its_cost(model_server, name, asynchronous):
    model_server.replies((form := form_of(name, asynchronous)).reply)
    seen, span, run = both_ways(form, model_server)

    title, tokens, cost = CASES[name][3:]
    assert isinstance(seen, list), seen
    assert (span.name, span.status, run.usage.total_tokens) == (title, "success", tokens)
    assert (run.cost_usd, run.cost_partial) == (pytest.approx(cost), cost is None)
    assert QUESTION not in repr(span)


@pytest.mark.parametrize("name", CASES)
def test_a_limit_refuses_it(model_server, name):
    limits = runspan.RunLimits(max_llm_calls=0)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits):
        form_of(name).call(model_server.url)
    assert model_server.requests == []


@pytest.mark.parametrize("name", CASES)
def test_content_is_the_text_and_never_the_media(model_server, name):
    runspan.init(exporters=[], capture_content=True)
    model_server.replies(form_of(name).reply)
    with runspan.run("test") as run:
        form_of(name).call(model_server.url)

    sent, got = [
        json.loads(run.spans[0].attributes[f"gen_ai.{way}.messages"])[0]["parts"]
        for way in ("input", "output")
    ]
    hears = run.spans[0].name.startswith("transcription")
    text, media = (got, sent) if hears else (sent, got)
    assert text == [{"type": "text", "content": "Hello" if hears else QUESTION}]
    assert [part["modality"] for part in media] == ["image" if "image" in name else "audio"]
    assert PIXELS[:16] not in repr(run.spans)


@pytest.mark.parametrize("client", [httpx, requests])
def test_the_model_is_found_in_a_form(model_server, tracer, client):
    model_server.replies({"text": "Hello", "usage": {"type": "duration", "seconds": 60}})
    with runspan.run("test", limits=runspan.RunLimits(max_cost_usd=1)) as run:
        url = model_server.url + "/v1/audio/transcriptions"
        client.post(url, data={"model": "whisper-1"}, files=RECORDING)
    assert (run.spans[0].name, run.cost_usd) == ("transcription whisper-1", 0.006)


def test_an_image_with_no_listed_price_takes_the_users(model_server):
    runspan.init(exporters=[], prices={"imagen-4.0-generate-001": {"per_call": 0.04}})
    model_server.replies({"predictions": [{"bytesBase64Encoded": PIXELS, "mimeType": "image/png"}]})
    client = clients.gemini(model_server.url, vertex=True)
    with runspan.run("test", limits=runspan.RunLimits(max_cost_usd=1)) as run:
        client.models.generate_images(model="imagen-4.0-generate-001", prompt=QUESTION)
    assert run.spans[0].attributes["gen_ai.output.type"] == "image"
    assert (run.cost_usd, run.cost_partial, run.usage.partial) == (0.04, False, False)


def test_rerank_by_tokens(model_server):
    rates = {"input_per_million": 2, "output_per_million": 0}
    runspan.init(exporters=[], prices={"ranker": rates})
    model_server.replies({"results": [], "usage": {"total_tokens": 500}})
    with runspan.run("test") as run:
        body = {"model": "ranker", "query": QUESTION, "documents": ["a", "b"]}
        requests.post(model_server.url + "/v1/rerank", json=body)
    assert (run.spans[0].name, run.cost_usd, run.usage.partial) == ("rerank ranker", 0.001, False)


def test_a_cap_counts_speech_by_its_length_where_its_tokens_are_not_told(model_server):
    model_server.replies(AUDIO)
    speech = SPEECH | {"model": "gpt-4o-mini-tts", "input": "word " * 800}
    limits = runspan.RunLimits(max_cost_usd=0.1)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits):
        while True:
            model_server.openai().audio.speech.create(**speech)
    assert len(model_server.requests) == 2
