"""litellm's functions other than completion, each against the same call with tracing off."""

import asyncio

import litellm
import pytest

import runspan
from tests.support import provider_replies as replies
from tests.support.forms import QUESTION, chunks, settled
from tests.support.http_forms import CONTENTS
from tests.support.model_server import Reply, chat_completion

pytestmark = pytest.mark.filterwarnings("ignore")
DRAWN = {"input_tokens": 50, "output_tokens": 4000, "total_tokens": 4050}
DRAWN["input_tokens_details"] = {"text_tokens": 50, "image_tokens": 0}
PICTURE = {"created": 1, "data": [{"b64_json": "cGl4ZWxz"}], "usage": DRAWN}
IMAGE = {"model": "gpt-image-2", "prompt": QUESTION}
GEMINI = {"model": "gemini/gemini-2.5-flash"} | CONTENTS
JOB = {"id": "job_1", "object": "batch", "status": "validating", "created_at": 1}
BATCH = {"completion_window": "24h", "endpoint": "/v1/responses", "input_file_id": "f"}
# The arguments, the reply, the span's name, its tokens, and whether it has a cost.
CASES = {
    "image_generation": (IMAGE, PICTURE, "generate_content gpt-image-2", 4050, True),
    "image_edit": (
        *(IMAGE | {"image": b"\x89PNG\r\n\x1a\n"}, PICTURE),
        *("generate_content gpt-image-2", 4050, True),
    ),
    "speech": (
        {"model": "tts-1", "input": QUESTION, "voice": "alloy"},
        *(Reply(b"ID3", 200, {"content-type": "audio/mpeg"}), "generate_content tts-1", 0, True),
    ),
    "transcription": (
        {"model": "whisper-1", "file": ("a.wav", b"RIFF")},
        {"text": "Hello", "usage": {"type": "duration", "seconds": 60}},
        *("transcription whisper-1", 0, True),
    ),
    "ocr": (
        {
            "model": "mistral/mistral-ocr-2505",
            "document": {
                "type": "document_url",
                "document_url": "data:application/pdf;base64,AA==",
            },
        },
        {"model": "mistral-ocr-2505", "pages": [], "usage_info": {"pages_processed": 3}},
        *("ocr mistral-ocr-2505", 0, True),
    ),
    "rerank": (
        {"model": "cohere/rerank-v3.5", "query": QUESTION, "documents": ["a"]},
        {
            "id": "r",
            "results": [{"index": 0, "relevance_score": 0.5}],
            "meta": {"billed_units": {"search_units": 1}},
        },
        *("rerank rerank-v3.5", 0, False),
    ),
    "generate_content": (GEMINI, replies.gemini(), "generate_content gemini-2.5-flash", 120, True),
    "generate_content of another provider": (
        *(GEMINI | {"model": "gpt-4o-mini"}, chat_completion()),
        *("generate_content gpt-4o-mini", 120, True),
    ),
    "generate_content_stream": (
        *(GEMINI, replies.gemini_stream(), "generate_content gemini-2.5-flash", 120, True),
    ),
    "compact_responses": (
        *({"model": "gpt-4o-mini", "input": QUESTION}, replies.response()),
        *("chat gpt-4o-mini", 120, True),
    ),
    "create_batch": (BATCH, JOB | BATCH, "batch", None, False),
    "video_generation": (
        *({"model": "sora-2", "prompt": QUESTION}, JOB | {"object": "video", "status": "queued"}),
        *("generate_content sora-2", None, False),
    ),
}


def use(name, prefix, server):
    module = litellm.google_genai if name.endswith("stream") else litellm
    function = getattr(module, prefix + name.split()[0])

    async def call():
        result = await settled(function(**CASES[name][0], api_base=server.url, api_key="x"))
        if not name.endswith("stream"):
            return type(result)
        return await chunks(result) if prefix else list(result)

    server.replies(CASES[name][1])
    return asyncio.run(call())


@pytest.mark.parametrize("prefix", ["", "a"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_unchanged_and_is_one_span(model_server, name, prefix):
    untraced = use(name, prefix, model_server)
    runspan.init(exporters=[])
    with runspan.run("test") as run:
        assert use(name, prefix, model_server) == untraced

    title, tokens, is_priced = CASES[name][2:]
    (span, _), (before, after) = run.spans, model_server.requests
    assert (after.path, len(after.body)) == (before.path, len(before.body))
    assert (span.name, span.status, run.usage.total_tokens) == (title, "success", tokens)
    assert (bool(run.cost_usd), run.cost_partial) == (is_priced, not is_priced)


@pytest.mark.parametrize("prefix", ["", "a"])
@pytest.mark.parametrize("name", CASES)
def test_a_limit_reaches_the_caller(model_server, tracer, name, prefix):
    limits = runspan.RunLimits(max_llm_calls=1)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits):
        use(name, prefix, model_server)
        use(name, prefix, model_server)
    assert len(model_server.requests) == 1
