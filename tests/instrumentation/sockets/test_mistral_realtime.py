"""Realtime transcription and speech, through mistralai."""

import asyncio

import pytest

import runspan
from tests.support.agent_scene import limited
from tests.support.socket_replies import model_spans, said
from tests.support.socket_server import KEY

mistral = pytest.importorskip("mistralai.client")
MODEL = "voxtral-mini-transcribe-realtime-2602"
USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7, "prompt_audio_seconds": 10}
DONE = {
    "type": "transcription.done",
    "model": MODEL,
    "text": "Hi",
    "language": None,
    "usage": USAGE,
}
FORMAT = {"encoding": "pcm_s16le", "sample_rate": 16000}
SESSION = {"request_id": "r", "model": MODEL, "audio_format": FORMAT}


@pytest.fixture
def server(serve):
    greeting = [{"type": "session.created", "session": SESSION}]
    return serve(lambda event: [DONE] * (event["type"] == "input_audio.end"), greeting)


def transcribe(server):
    async def audio():
        for _ in range(3):
            yield bytes(8000)

    async def main():
        client = mistral.Mistral(api_key=KEY, server_url=server.http_url)
        events = client.audio.realtime.transcribe_stream(audio(), model=MODEL)
        return [event async for event in events]

    return asyncio.run(asyncio.wait_for(main(), 60))


def test_a_transcription_is_one_call_priced_by_its_duration(server):
    expected, sent = transcribe(server), list(server.received)
    runspan.init(exporters=[], capture_content=True)
    with limited(max_llm_calls=1) as run:
        assert transcribe(server) == expected
    assert server.received == sent * 2
    (span,) = model_spans(run)
    assert (span.name, said(span, "output")) == (f"transcription {MODEL}", ["Hi"])
    assert run.cost_usd == pytest.approx(0.001)


@pytest.mark.parametrize("limit", [{"max_llm_calls": 0}, {"max_cost_usd": 1}])
def test_a_refusal_in_the_sdks_own_task_reaches_the_caller(tracer, server, limit):
    with pytest.raises(runspan.RunLimitExceeded), limited(**limit):
        transcribe(server)
    assert "input_audio.append" not in server.types()
