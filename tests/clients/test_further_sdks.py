"""What is particular to aiohttp and the further SDKs, beyond their forms of call."""

import asyncio
import gzip
import json
import threading

import aiohttp
import cohere
import dspy
import groq
import huggingface_hub
import pytest
from mistralai.client import Mistral

import runspan
from tests.support import provider_replies as replies
from tests.support.forms import GPT, QUESTION, settled
from tests.support.http_forms import FURTHER_SDKS, aioboto3_client
from tests.support.model_server import Reply, chat_completion, chat_stream
from tests.support.provider_forms import FORMS

pytestmark = [pytest.mark.usefixtures("tracer"), pytest.mark.filterwarnings("ignore")]
BUSY = Reply({"error": {"message": "slow down"}}, 429, {"retry-after-ms": "1"})
ONE_CALL = runspan.RunLimits(max_llm_calls=1)


def test_every_form_is_compared_for_each_of_them():
    assert {*FURTHER_SDKS, "aiohttp"} <= {word for name in FORMS for word in name.split()}


def test_groqs_retries_are_one_call(model_server):
    model_server.replies(BUSY, chat_completion())
    with runspan.run("test", limits=ONE_CALL) as run:
        groq.Groq(api_key="x", base_url=model_server.url).chat.completions.create(**GPT)
    assert run.spans[0].attributes["runspan.retry_count"] == 1


def test_aioboto3s_retries_are_one_call(model_server):
    model_server.replies(Reply({"message": "busy"}, 503), replies.converse())

    async def ask():
        async with aioboto3_client(model_server.url, attempts=2) as client:
            await FORMS["aioboto3 converse create async"].ask(client)

    with runspan.run("test", limits=ONE_CALL) as run:
        asyncio.run(ask())
    span = run.spans[0]
    assert (span.status, span.attributes["runspan.retry_count"]) == ("success", 1)
    assert (span.events[0].attributes["http.response.status_code"], run.cost_partial) == (
        503,
        False,
    )


def test_a_dspy_program_is_stopped_by_a_limit(model_server):
    model_server.replies(replies.message("[[ ## answer ## ]]\n4\n\n[[ ## completed ## ]]"))
    lm = dspy.LM(f"anthropic/{replies.CLAUDE}", api_base=model_server.url, api_key="x", cache=False)
    predict = dspy.Predict("question -> answer")
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=ONE_CALL) as run:
        with dspy.context(lm=lm):
            assert predict(question="2+2").answer == "4"
            predict(question="2+2")
    assert (len(model_server.requests), run.usage.total_tokens) == (1, 120)


def test_mistrals_ocr_and_transcription_are_priced(model_server):
    client, document = Mistral("x", server_url=model_server.url), "https://example.com/a.pdf"
    heard = {"prompt_tokens": 4, "completion_tokens": 20, "prompt_audio_seconds": 600}
    model_server.replies(
        {"model": "mistral-ocr-2505", "pages": [], "usage_info": {"pages_processed": 30}},
        {"model": "voxtral-mini-2602", "text": "Hello", "language": "en", "usage": heard},
    )
    with runspan.run("test", limits=runspan.RunLimits(max_cost_usd=1)) as run:
        client.ocr.process(model="mistral-ocr-2505", document={"document_url": document})
        audio = {"file_name": "a.wav", "content": b"RIFF"}
        client.audio.transcriptions.complete(model="voxtral-mini-2602", file=audio)
    assert [event["cost_usd"] for event in run.events] == [0.03, 0.03]


def test_coheres_rerank_is_billed_by_the_search(model_server):
    runspan.init(exporters=[], prices={"rerank-v3.5": {"per_call": 0.002}})
    model_server.replies({"results": [], "meta": {"billed_units": {"search_units": 1}}})
    with runspan.run("test") as run:
        client = cohere.ClientV2("x", base_url=model_server.url)
        client.rerank(model="rerank-v3.5", query=QUESTION, documents=["a"])
    assert (run.spans[0].name, run.cost_usd) == ("rerank rerank-v3.5", 0.002)
    assert not run.usage.partial


@pytest.mark.parametrize("kind", ["InferenceClient", "AsyncInferenceClient"])
def test_a_hub_task_is_a_call_of_unknown_cost(model_server, kind):
    model_server.replies(Reply(json.dumps([{"generated_text": "Hello"}]).encode()))
    client = getattr(huggingface_hub, kind)(model_server.url, api_key="x")

    async def ask_twice():
        for _ in range(2):
            assert await settled(client.text_generation(QUESTION)) == "Hello"

    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=ONE_CALL) as run:
        asyncio.run(ask_twice())
    assert (len(model_server.requests), run.spans[0].status, run.cost_partial) == (
        1,
        "success",
        True,
    )


async def with_aiohttp(url, read, session=(), **request):
    async with aiohttp.ClientSession(**dict(session)) as client:
        async with client.post(url, **request) as response:
            return await read(response)


@pytest.mark.parametrize("decodes", [False, True])
def test_aiohttp_with_a_compressed_stream(model_server, decodes):
    plain = b"".join((stream := chat_stream()).body)
    zipped = gzip.compress(plain)
    headers = stream.headers | {"content-encoding": "gzip"}
    model_server.replies(Reply([zipped[:40], zipped[40:]], 200, headers))
    url, session = model_server.url + "/v1/chat/completions", {"auto_decompress": decodes}
    with runspan.run("test") as run:
        read = with_aiohttp(url, aiohttp.ClientResponse.read, session, json=GPT | {"stream": True})
        assert asyncio.run(read) == (plain if decodes else zipped)
    assert run.usage.total_tokens == 120


def test_aiohttp_left_while_the_model_still_writes(model_server):
    left = threading.Event()

    def slowly():
        yield from chat_stream().body[:2]
        left.wait(30)

    async def first_line(response):
        return await response.content.readline()

    model_server.replies(chat_stream()._replace(body=slowly()))
    with runspan.run("test") as run:
        url = model_server.url + "/v1/chat/completions"
        asyncio.run(with_aiohttp(url, first_line, json=GPT | {"stream": True}))
    left.set()
    assert (run.spans[0].status, run.usage.partial) == ("interrupted", True)


def test_aiohttp_that_raises_for_a_status(model_server):
    model_server.replies(BUSY)
    with pytest.raises(aiohttp.ClientResponseError), runspan.run("test") as run:
        url = model_server.url + "/v1/chat/completions"
        asyncio.run(with_aiohttp(url, None, json=GPT, raise_for_status=True))
    assert run.spans[0].attributes["http.response.status_code"] == 429
    assert (run.cost_usd, run.cost_partial) == (0, False)


def test_aiohttp_with_a_form(model_server):
    model_server.replies({"text": "Hello", "usage": {"seconds": 60}})
    form = aiohttp.FormData({"model": "whisper-1"})
    form.add_field("file", b"RIFF", filename="a.wav")
    with runspan.run("test") as run:
        url = model_server.url + "/v1/audio/transcriptions"
        asyncio.run(with_aiohttp(url, aiohttp.ClientResponse.read, data=form))
    assert run.cost_usd == 0.006


@pytest.mark.parametrize("stream", [False, True])
def test_a_generated_sdk_that_is_not_known_by_name(model_server, stream):
    from cerebras.cloud.sdk import Cerebras

    client = Cerebras(api_key="x", base_url=model_server.url, warm_tcp_connection=False)
    model_server.replies(chat_stream() if stream else chat_completion())
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=ONE_CALL) as run:
        while True:
            list(client.chat.completions.create(**GPT, stream=stream))
    assert (len(model_server.requests), run.usage.total_tokens) == (1, 120)
