"""Clients that are written by hand, sockets that are no model's, and odd messages."""

import asyncio
import gc
import inspect
import json
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import runspan
from tests.support.agent_scene import limited
from tests.support.socket_replies import (
    AUDIO,
    COST,
    MODEL,
    answers_responses,
    model_spans,
    response,
    said,
    spoken,
)
from tests.support.socket_server import KEY, Close, in_turn

CREATE = json.dumps({"type": "response.create", "model": MODEL, "input": "Hi"})


def with_threads(url):
    with connect(url) as socket:
        for _ in range(2):
            socket.send(message=CREATE)
            reader = threading.Thread(target=lambda: [socket.recv() for _ in range(4)])
            reader.start()
            reader.join()


def in_fragments(url):
    with connect(url) as socket:
        for _ in range(2):
            socket.send([CREATE[:9], CREATE[9:]])
            for _ in range(4):
                assert json.loads("".join(socket.recv_streaming()))


async def talk(connecting):
    async with connecting as socket:
        for _ in range(2):
            await socket.send(CREATE.encode())
            assert [fragment async for fragment in socket.recv_streaming()]
            for _ in range(3):
                await socket.recv()


def with_asyncio(url):
    asyncio.run(talk(connect_async(url)))


def with_trio(url):
    client = pytest.importorskip("websockets.trio.client")

    async def main():
        try:
            await talk(client.connect(url))
        except ExceptionGroup as nursery:
            raise nursery.exceptions[0] from None

    pytest.importorskip("trio").run(main)


def with_aiohttp(url):
    aiohttp = pytest.importorskip("aiohttp")

    async def main():
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
            for _ in range(2):
                await socket.send_json(json.loads(CREATE))
                async for message in socket:
                    if message.json()["type"] == "response.completed":
                        break
                else:
                    return

    asyncio.run(main())


@pytest.mark.parametrize(
    "client", [with_threads, in_fragments, with_asyncio, with_trio, with_aiohttp]
)
def test_a_client_with_no_sdk_is_traced_and_limited(tracer, serve, client):
    server = serve(answers_responses)
    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=1) as run:
        client(f"{server.url}/gateway/v1/responses?key={KEY}")
    assert run.cost_usd == COST and len(server.received) == 1
    assert KEY not in repr(run.spans)


@pytest.mark.parametrize("client", [with_asyncio, with_aiohttp])
@pytest.mark.parametrize(("code", "status"), [(1000, "interrupted"), (1011, "error")])
def test_a_servers_close_ends_the_open_response(tracer, serve, client, code, status):
    server = serve(in_turn([response()[0], Close(code, f"bye {KEY}")]))
    with runspan.run("job") as run:
        try:
            client(f"{server.url}/v1/responses?key={KEY}")
        except ConnectionClosed:
            assert client is with_asyncio
    assert [span.status for span in model_spans(run)] == [status]
    assert KEY not in repr(run.spans)


def test_a_socket_that_is_dropped_ends_its_response(tracer, serve):
    async def drop():
        socket = await connect_async(f"{serve(in_turn()).url}/v1/responses")
        await socket.send(CREATE)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(socket.recv(), 0)
        assert model_spans(run) == []
        socket.transport.abort()
        await socket.wait_closed()

    with runspan.run("job") as run:
        asyncio.run(drop())
        gc.collect()
        assert [span.status for span in model_spans(run)] == ["interrupted"]


@pytest.mark.parametrize(
    ("path", "message"),
    [("/chat", CREATE), ("/realtime", '{"type": "subscribe"}'), ("/responses", b"\xff\x00")],
)
def test_a_socket_to_anything_else_is_left_alone(tracer, serve, path, message):
    async def main():
        async with connect_async(serve(in_turn(["ok"])).url + path) as socket:
            assert inspect.iscoroutinefunction(socket.send)
            await socket.send(message)
            return await socket.recv()

    with limited(max_llm_calls=0) as run:
        assert asyncio.run(main()) == "ok"
    assert model_spans(run) == []


def test_a_lone_surrogate_does_not_pass_a_limit(tracer, serve):
    with connect(f"{serve(in_turn()).url}/v1/responses") as socket:
        with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=0):
            socket.send(json.dumps(json.loads(CREATE) | {"input": "\ud83d"}))


def test_long_text_is_not_taken_for_audio(capturing, serve):
    text = "word " * 1000
    with runspan.run("job") as run:
        with connect(f"{serve(in_turn(response(text)[:2])).url}/v1/responses") as socket:
            socket.send(CREATE)
            socket.recv()
            socket.recv()
    assert said(*model_spans(run), "output")[0].startswith("word word")


def test_requests_that_are_never_answered_do_not_pile_up(tracer, serve):
    with runspan.run("job") as run, connect(f"{serve(in_turn()).url}/v1/responses") as socket:
        for _ in range(300):
            socket.send(CREATE)
        assert len(model_spans(run)) == 300 - 256
    assert len(model_spans(run)) == 300


@pytest.mark.parametrize(
    ("path", "first", "input", "name"),
    [
        ("/transcribe-websocket", {"model": "stt"}, b"\xff\x00", "transcription stt"),
        (
            "/v1/speech-to-text/realtime?model_id=scribe",
            {},
            json.dumps({"message_type": "input_audio_chunk", "audio_base_64": AUDIO}),
            "transcription scribe",
        ),
        (
            "/ws/google.ai.generativelanguage.v1alpha.GenerativeService.BidiGenerateMusic",
            {"setup": {"model": "models/lyria"}},
            '{"playbackControl": "PLAY"}',
            "generate_content lyria",
        ),
        (
            "/v2/ws/aiservices/voice-agent/live",
            {},
            json.dumps({"type": "input_audio_buffer.append", "audio": AUDIO}),
            "generate_content",
        ),
    ],
    ids=["soniox", "elevenlabs", "music", "zoom"],
)
def test_a_session_that_states_no_usage_is_one_call(tracer, serve, path, first, input, name):
    stop = threading.Event()
    with (
        limited(max_llm_calls=1, cancel=stop) as run,
        connect(serve(in_turn()).url + path) as socket,
    ):
        for message in (json.dumps(first), input, input):
            socket.send(message)
        stop.set()
        with pytest.raises(runspan.RunCancelled):
            socket.send(input)
    assert [(span.name, span.status) for span in model_spans(run)] == [(name, "success")]
    assert run.cost_partial


def test_gemini_behind_a_gateway_is_known_by_its_first_message(tracer, serve):
    with connect(f"{serve(in_turn()).url}/gateway") as socket:
        socket.send(json.dumps({"setup": {"model": "gemini-live", "generationConfig": {}}}))
        with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=0):
            socket.send(json.dumps({"client_content": {"turnComplete": True}}))


_EVENTS = [
    *response(lane="a"),
    *response(),
    *spoken(id="r"),
    *({"type": "response.event", "event": event, "delegation_id": "d"} for event in response()),
    {"type": "response.create", "model": MODEL, "response": {"input": []}, "stream_id": "a"},
    {"type": "response.steer", "previous_response_id": "r", "input": "Hi"},
    {"type": "error", "error": {"code": "bad", "type": "bad", "param": "p"}, "status": 400},
    {"type": "session.start", "session": {"id": "s", "model": "m", "audio": {"input": {}}}},
    {"type": "session.updated", "session": {"tools": [{}], "input_audio_transcription": {}}},
    {"type": "session.closed", "usage": {"seconds": 1}},
    {"type": "conversation.item.create", "item": {"role": "user", "content": [{"text": "Hi"}]}},
    {"type": "conversation.item.input_audio_transcription.completed", "usage": {"type": "x"}},
    {"type": "input_audio.append"},
    {"type": "transcription.done", "usage": {"prompt_audio_seconds": 1}, "text": "Hi"},
    {"setup": {"model": "m", "tools": [{"functionDeclarations": [{}]}]}},
    {"clientContent": {"turns": [{"parts": [{"text": "Hi"}]}], "turnComplete": True}},
    {"toolResponse": {"functionResponses": [{"id": "c"}]}, "toolCall": {"functionCalls": [{}]}},
    {"serverContent": {"turnComplete": True}, "usageMetadata": {"promptTokenCount": 1}},
]


@st.composite
def damaged(draw, value):
    if draw(st.integers(0, 7)) == 7:
        return draw(st.sampled_from([None, 1, "x", [], [None], {}, {"x": []}]))
    if isinstance(value, dict):
        return {key: draw(damaged(item)) for key, item in value.items()}
    return [draw(damaged(item)) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "path",
    [
        *("/responses", "/realtime", "/live/sessions"),
        *("/x.BidiGenerateContent", "/audio/transcriptions/realtime"),
    ],
)
def test_odd_events_change_nothing_and_leave_no_call_open(capturing, serve, path):
    url = serve(lambda event: [json.dumps(event)]).url + path

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.sampled_from(_EVENTS).flatmap(damaged), min_size=8, max_size=20))
    def echo(events):
        with runspan.run("job") as run, connect(url) as socket:
            for message in map(json.dumps, events):
                socket.send(message)
                assert socket.recv() == message
        assert run.spans[-1].attributes["runspan.run.llm_calls"] == len(model_spans(run))

    echo()
