"""OpenAI's Realtime, translation and Live sessions, through the openai SDK."""

import asyncio
import contextvars

import pytest

import runspan
from tests.support.agent_scene import limited
from tests.support.socket_replies import (
    AUDIO,
    COST,
    MODEL,
    SPOKEN_COST,
    error,
    model_spans,
    needs,
    response,
    said,
    spoken,
    tokens,
    until,
)
from tests.support.socket_server import in_turn

DONE = "response.done"
TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
SPEECH_STOPPED = {"type": "input_audio_buffer.speech_stopped", "item_id": "i1"}
QUESTION = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}


def connect(server, **options):
    return server.openai().realtime.connect(model="gpt-realtime", **options)


def converse(server, form):
    client = server.openai("async" in form)
    connecting = (client.beta if "beta" in form else client).realtime.connect(model="gpt-realtime")
    events = [
        {"type": "session.update", "session": {"type": "realtime", "instructions": "Be brief"}},
        {"type": "conversation.item.create", "item": QUESTION},
        {"type": "response.create"},
    ]

    async def awaited():
        async with connecting as socket:
            for event in events:
                await socket.send(event)
            return [await socket.recv() for _ in range(4)]

    if "async" in form:
        return asyncio.run(awaited())
    with connecting as socket:
        for event in events:
            socket.send(event)
        return until(socket, DONE)


@pytest.mark.parametrize("form", ["sync", "async", "beta sync", "beta async"])
def test_a_response_is_a_span_priced_by_modality_and_the_call_is_as_untraced(serve, form):
    plain, traced = (serve(in_turn((), (), spoken(id="r", beta="beta" in form))) for _ in "ab")
    expected = converse(plain, form)
    with runspan.init(exporters=[], capture_content=True).run("job") as run:
        assert converse(traced, form) == expected
    assert traced.received == plain.received
    (span,) = model_spans(run)
    assert (span.name, tokens(span), run.cost_usd) == ("chat gpt-realtime", (100, 50), SPOKEN_COST)
    assert (said(span, "input"), said(span, "output")) == (["Hi"], ["Hello"])
    assert "Be brief" in span.attributes["gen_ai.system_instructions"]
    assert AUDIO[:40] not in repr(run.spans)


@pytest.mark.parametrize("microphone", ["in the run", "in no run"])
def test_a_voice_loop_stops_at_its_limit(capturing, serve, microphone):
    server, outside = serve(lambda _: [SPEECH_STOPPED, *spoken()]), contextvars.copy_context()
    with connect(server) as socket:
        with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=2) as run:
            place = outside if microphone == "in no run" else contextvars.copy_context()
            for _ in range(5):
                place.run(socket.input_audio_buffer.append, audio=AUDIO)
                until(socket, DONE)
        assert len(server.received) == len(model_spans(run)) == 2
        place.run(socket.input_audio_buffer.append, audio=AUDIO)
        until(socket, DONE)
    assert len(model_spans(run)) == 2 and AUDIO[:40] not in repr(run.spans)


def test_responses_past_a_limit_are_read_and_counted_and_can_be_cancelled(tracer, serve):
    server = serve(in_turn(spoken() + spoken(), spoken(status="cancelled")))
    with limited(max_llm_calls=1) as run, connect(server) as socket:
        socket.input_audio_buffer.append(audio=AUDIO)
        assert len(until(socket, DONE) + until(socket, DONE)) == 8
        socket.response.cancel()
        until(socket, DONE)
    assert run.usage.total_tokens == 450
    assert model_spans(run)[-1].attributes["gen_ai.response.finish_reasons"] == ("cancelled",)


def test_a_cost_cap_refuses_audio_for_a_model_with_no_price(tracer, serve):
    server = serve(in_turn())
    with server.openai().realtime.connect(model="house-voice") as socket:
        with pytest.raises(runspan.RunLimitExceeded, match="house-voice"), limited(max_cost_usd=1):
            socket.input_audio_buffer.append(audio=AUDIO)
    assert server.received == []


def test_a_response_that_the_server_starts_is_the_feeders_not_the_readers(tracer, serve):
    with connect(serve(in_turn(spoken()))) as socket:
        outside = contextvars.copy_context()
        with runspan.run("speaker") as run:
            socket.input_audio_buffer.append(audio=AUDIO)
            outside.run(until, socket, DONE)
    assert run.cost_usd == SPOKEN_COST


def test_responses_out_of_band_are_told_apart_by_their_metadata(capturing, serve):
    aside, voiced = spoken("Sales", metadata={"topic": "routing"}), spoken()
    mixed = [event for pair in zip(voiced, aside, strict=True) for event in pair]
    asked = {"conversation": "none", "metadata": {"topic": "routing"}, "input": [QUESTION]}
    with runspan.run("job") as run, connect(serve(in_turn(mixed))) as socket:
        socket.response.create(response=asked)
        until(socket, DONE)
        until(socket, DONE)
    first, second = model_spans(run)
    assert "gen_ai.input.messages" not in first.attributes
    assert (said(second, "input"), said(second, "output")) == (["Hi"], ["Sales"])


def test_an_error_fails_only_the_request_that_it_is_about(tracer, serve):
    others = [error("input_audio_buffer_commit_empty"), error("bad", event_id="other")]
    failure = {"type": "failed", "error": {"type": "server_error", "code": "overloaded"}}
    answers = (
        [error("invalid_value", event_id="mine"), {"type": DONE}],
        others + spoken(),
        spoken(status="failed", status_details=failure),
    )
    with runspan.run("job") as run, connect(serve(in_turn(*answers))) as socket:
        for options in ({"event_id": "mine"}, {}, {}):
            socket.response.create(**options)
            until(socket, DONE)
    failures = [span.attributes.get("error.type") for span in model_spans(run)]
    assert failures == ["invalid_value", None, "overloaded"]


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        (
            "gpt-4o-transcribe",
            {"input_tokens": 30, "output_tokens": 4, "input_token_details": {"audio_tokens": 30}},
            (30 * 6 + 4 * 10) / 1e6,
        ),
        ("whisper-1", {"type": "duration", "seconds": 10}, 0.001),
    ],
)
def test_the_transcription_of_input_is_billed_apart(capturing, serve, model, usage, cost):
    session = {"model": "gpt-realtime", "audio": {"input": {"transcription": {"model": model}}}}
    events = [
        {"type": "input_audio_buffer.committed", "item_id": "i1"},
        *spoken(),
        {"type": TRANSCRIBED, "item_id": "i1", "transcript": "Hi", "usage": usage},
    ]
    server = serve(in_turn(events), [{"type": "session.created", "session": session}])
    with runspan.run("job") as run, server.openai().realtime.connect(model="my-alias") as socket:
        socket.input_audio_buffer.append(audio=AUDIO)
        until(socket, TRANSCRIBED)
    answer, transcription = model_spans(run)
    assert answer.attributes["runspan.cost_usd"] == SPOKEN_COST
    assert (transcription.name, said(transcription, "output")) == (f"transcription {model}", ["Hi"])
    assert transcription.attributes["runspan.cost_usd"] == pytest.approx(cost)


def translate(server):
    needs("openai.resources.realtime.translations", "Translations")
    with server.openai().realtime.translations.connect(model="gpt-realtime-translate") as socket:
        for _ in range(2):
            socket.send({"type": "session.input_audio_buffer.append", "audio": AUDIO})
            socket.recv()


def test_a_translation_is_one_call_of_unknown_cost(capturing, serve):
    heard = {"type": "session.input_transcript.delta", "delta": "Hola"}
    server = serve(in_turn([heard], [{"type": "session.output_transcript.delta", "delta": "Hi"}]))
    with limited(max_llm_calls=1) as run:
        translate(server)
        with pytest.raises(runspan.RunLimitExceeded):
            translate(server)
    (span,) = model_spans(run)
    assert (span.status, said(span, "input"), said(span, "output")) == ("success", ["Hola"], ["Hi"])
    assert run.cost_partial and "runspan.cost_usd" not in span.attributes
    with pytest.raises(runspan.RunLimitExceeded), limited(max_cost_usd=1):
        translate(server)
    assert len(server.received) == 2


class TestLive:
    SESSION = {  # noqa: RUF012
        "model": "gpt-live-1",
        "delegation": {"type": "responses", "responses": {"model": MODEL}},
    }
    STARTED = {"type": "session.started", "session": SESSION | {"id": "live_1"}}  # noqa: RUF012
    CLOSED = STARTED | {"type": "session.closed", "usage": {"seconds": 60}}
    APPEND = {"type": "session.input_audio.append", "audio": AUDIO}  # noqa: RUF012

    @pytest.fixture(autouse=True)
    def new_sdk(self):
        needs("openai.resources.live", "Live")

    def delegated(self):
        events = response()
        events[-1]["response"]["output"] = []
        return [{"type": "response.event", "delegation_id": "d1", "event": e} for e in events]

    @pytest.mark.parametrize("form", ["primary", "fork", "sideband"])
    def test_the_session_and_each_delegated_call_are_spans(self, capturing, serve, form):
        usage = {"input_tokens": 7, "output_tokens": 0}
        decision = {"type": "decision.completed", "decision": {"model": MODEL, "usage": usage}}
        events = [
            *self.delegated(),
            *self.delegated(),
            {"type": "decision.event", "event": decision},
            {"type": "session.input_transcript.delta", "delta": "Hi"},
            {"type": "session.output_transcript.delta", "delta": "Yes?"},
            self.CLOSED,
        ]
        answers = {"session.start": [self.STARTED], "response.create": events}
        server = serve(lambda event: answers[event["type"]], [self.STARTED] * (form == "sideband"))
        live = server.openai().live
        others = {"fork": live.forks, "sideband": live.sideband}
        connecting = others[form].connect(session_id="live_1") if form in others else live.connect()
        with runspan.run("job") as run, connecting as socket:
            if form != "sideband":
                socket.send(
                    {"type": "session.start", "session": {} if form == "fork" else self.SESSION}
                )
            socket.recv()
            socket.send({"type": "response.create"})
            until(socket, "session.closed")
        asked, unasked, decided, voice = model_spans(run)
        for span in (asked, unasked):
            assert (span.name, said(span, "output")) == (f"chat {MODEL}", ["Hello"])
            assert span.attributes["runspan.cost_usd"] == COST
        assert (decided.name, tokens(decided)) == (f"decision {MODEL}", (7, 0))
        assert (said(voice, "input"), said(voice, "output")) == (["Hi"], ["Yes?"])
        assert voice.attributes["runspan.cost_usd"] == pytest.approx(0.05)

    def test_a_sideband_beside_the_primary_socket_counts_nothing_twice(self, tracer, serve):
        live = serve(lambda _: [self.STARTED, *self.delegated(), self.CLOSED]).openai().live
        with runspan.run("job") as run, live.connect() as primary:
            primary.send({"type": "session.start", "session": self.SESSION})
            primary.recv()
            with live.sideband.connect(session_id="live_1") as sideband:
                sideband.send({"type": "session.close"})
                until(sideband, "session.closed")
            until(primary, "session.closed")
        assert len(model_spans(run)) == 2

    def test_a_cost_cap_stops_a_session_that_is_still_open(self, tracer, serve):
        updates = [[{"type": "session.usage.updated", "usage": {"seconds": n}}] for n in (60, 130)]
        server = serve(
            in_turn([self.STARTED], *updates, [self.CLOSED | {"usage": {"seconds": 132}}])
        )
        with limited(max_cost_usd=0.1, max_llm_calls=1) as run:
            with server.openai().live.connect() as socket:
                socket.send({"type": "session.start", "session": self.SESSION})
                socket.recv()
                for _ in updates:
                    socket.send(self.APPEND)
                    socket.recv()
                with pytest.raises(runspan.RunLimitExceeded, match="max_cost_usd"):
                    socket.send(self.APPEND)
                socket.send({"type": "session.close"})
                socket.recv()
        assert run.cost_usd == pytest.approx(0.11) and not run.cost_partial

    def test_a_session_that_is_left_without_its_total_counts_only_toward_caps(self, tracer, serve):
        update = {"type": "session.usage.updated", "usage": {"seconds": 60}}
        server = serve(in_turn([self.STARTED, update]))
        with pytest.raises(runspan.RunLimitExceeded) as refusal, limited(max_cost_usd=0.04) as run:
            for _ in range(2):
                with server.openai().live.connect() as socket:
                    socket.send({"type": "session.start", "session": self.SESSION})
                    until(socket, "session.usage.updated")
        assert refusal.value.used == pytest.approx(0.05)
        (span,) = model_spans(run)
        assert span.status == "interrupted" and "runspan.cost_usd" not in span.attributes
