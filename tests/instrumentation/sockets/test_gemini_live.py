"""Gemini's Live sessions and interactions, through google-genai."""

import asyncio
import base64

import pytest
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

import runspan
from tests.support.agent_scene import limited
from tests.support.socket_replies import AUDIO, model_spans, needs, said, tokens
from tests.support.socket_server import KEY, Close, in_turn

MODEL = "gemini-3.1-flash-live-preview"
READY = [{"setupComplete": {}}]
SOUND = types.Blob(data=base64.b64decode(AUDIO), mime_type="audio/pcm")
CALL = {"toolCall": {"functionCalls": [{"id": "c1", "name": "double", "args": {"x": 2}}]}}
RESULT = {"id": "c1", "name": "double", "response": {"result": 4}}


def turn(output="response"):
    counts = {
        "promptTokenCount": 100,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 40}],
        f"{output}TokenCount": 50,
        f"{output}TokensDetails": [{"modality": "AUDIO", "tokenCount": 50}],
    }
    audio = {"inlineData": {"mimeType": "audio/pcm", "data": AUDIO}}
    return [
        {"serverContent": {"modelTurn": {"parts": [audio]}}},
        {"serverContent": {"outputTranscription": {"text": "Hello"}}},
        {"serverContent": {"turnComplete": True}, "usageMetadata": counts},
    ]


def client_of(server, vertex=False):
    options = {"base_url": server.http_url, "async_client_args": {"ssl": server.client_context}}
    if not vertex:
        return genai.Client(api_key=KEY, http_options=options)
    account = {"project": "p", "location": "us-central1", "credentials": Credentials(KEY)}
    return genai.Client(vertexai=True, http_options=options, **account)


def in_session(server, talk, vertex=False):
    async def main():
        config = {"response_modalities": ["AUDIO"], "system_instruction": "Be brief"}
        client = client_of(server, vertex)
        async with client.aio.live.connect(model=MODEL, config=config) as session:
            return await talk(session)

    return asyncio.run(main())


async def ask(session):
    await session.send_client_content(turns={"role": "user", "parts": [{"text": "Hi"}]})
    return [message async for message in session.receive()]


@pytest.mark.parametrize("vertex", [False, True])
def test_a_turn_is_a_span_priced_by_modality_and_the_call_is_as_untraced(serve, vertex):
    answer = turn("candidates" if vertex else "response")
    plain, traced = (serve(in_turn(READY, answer), secure=True) for _ in "ab")
    expected = in_session(plain, ask, vertex)
    with runspan.init(exporters=[], capture_content=True).run("job") as run:
        assert in_session(traced, ask, vertex) == expected
    assert traced.received == plain.received
    (span,) = model_spans(run)
    assert (span.name, tokens(span)) == (f"generate_content {MODEL}", (100, 50))
    assert span.attributes["gen_ai.provider.name"] == ("gcp.vertex_ai" if vertex else "gcp.gemini")
    assert run.cost_usd == pytest.approx((60 * 0.75 + 40 * 3 + 50 * 12) / 1e6)
    assert (said(span, "input"), said(span, "output")) == (["Hi"], ["blob", "Hello"])
    assert "Be brief" in span.attributes["gen_ai.system_instructions"]
    assert AUDIO[:40] not in repr(run.spans)


@pytest.mark.parametrize("by_voice", [False, True])
def test_a_conversation_stops_at_its_limit(capturing, serve, by_voice):
    heard = [{"serverContent": {"inputTranscription": {"text": "Hi"}}}] * by_voice
    server = serve(in_turn(READY, *[heard + turn()] * 5), secure=True)

    async def speak(session):
        await session.send_realtime_input(audio=SOUND)
        return [message async for message in session.receive()]

    async def talk(session):
        for _ in range(5):
            await (speak if by_voice else ask)(session)

    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=2) as run:
        in_session(server, talk)
    assert len(server.received) == 3 and run.usage.total_tokens == 300
    assert [said(span, "input") for span in model_spans(run)] == [["Hi"]] * 2


async def use_tools(session):
    await session.send_client_content(turns={"role": "user", "parts": [{"text": "Double 2"}]})
    while True:
        async for message in session.receive():
            if message.tool_call:
                await session.send_tool_response(function_responses=RESULT)
            elif message.server_content.output_transcription:
                return [message async for message in session.receive()]


@pytest.mark.parametrize("ends_apart", [False, True])
def test_the_answer_to_a_tools_result_is_another_call(tracer, serve, ends_apart):
    server = serve(in_turn(READY, [CALL, *turn()[2:] * ends_apart], turn()), secure=True)
    with runspan.run("job") as run:
        in_session(server, use_tools)
    calling, answering = model_spans(run)
    assert calling.attributes["gen_ai.response.finish_reasons"] == ("tool_calls",)
    assert tokens(calling) == ((100, 50) if ends_apart else (None, None))
    assert tokens(answering) == (100, 50) and run.cost_partial is not ends_apart


def test_a_loop_of_tool_calls_within_one_turn_stops_at_its_limit(tracer, serve):
    server = serve(in_turn(READY, *[[CALL]] * 9, turn()), secure=True)
    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=3) as run:
        in_session(server, use_tools)
    assert [span.status for span in model_spans(run)] == ["success"] * 3


def test_counts_that_come_after_their_turn_are_kept_once(tracer, serve):
    *output, last = turn()
    late = {"usageMetadata": last.pop("usageMetadata")}
    server = serve(in_turn(READY, [*output, last, late, late, last]), secure=True)

    async def talk(session):
        await ask(session)
        return [message async for message in session.receive()]

    with runspan.run("job") as run:
        in_session(server, talk)
    assert run.usage.total_tokens == 150


def test_an_error_that_closes_the_socket_fails_the_turn_without_the_key(tracer, serve):
    server = serve(in_turn(READY, [Close(1008, f"{KEY} is over its quota")]), secure=True)
    with runspan.run("job") as run, pytest.raises(Exception, match="over its quota"):
        in_session(server, ask)
    assert "over its quota" in model_spans(run)[0].error and KEY not in repr(run.spans)


def test_an_interaction_is_one_call_of_unknown_cost(tracer, serve):
    needs("google.genai._interactions_websocket", "InteractionWebSocketConnection")
    server = serve(in_turn(), secure=True)

    async def talk():
        client = client_of(server)
        async with client.aio.interactions.connect("int_1") as connection:
            await connection.send("Hi")
            await connection.send("And more")

    with limited(max_llm_calls=1) as run:
        asyncio.run(talk())
        with pytest.raises(runspan.RunLimitExceeded):
            asyncio.run(talk())
    assert [span.name for span in model_spans(run)] == ["hosted_agent"] and run.cost_partial
