"""OpenAI's Responses over a WebSocket, through the openai SDK."""

import asyncio
import contextvars
import json

import pytest
from websockets.exceptions import ConnectionClosedError

import runspan
from tests.support.agent_scene import limited
from tests.support.socket_replies import (
    COST,
    MODEL,
    answers_responses,
    error,
    model_spans,
    needs,
    response,
    said,
    tokens,
    until,
)
from tests.support.socket_server import KEY, Close, in_turn

CREATE = {"type": "response.create", "model": MODEL, "input": "Hi"}
DONE = "response.completed"


@pytest.fixture(autouse=True)
def new_sdk():
    needs("openai.resources.responses.responses", "ResponsesConnection")


def ask(socket, **options):
    socket.send(CREATE | options)
    return until(socket, DONE, "error")


def converse(server, form, turns):
    client = server.openai("async" in form)
    resource = client.beta.responses if "beta" in form else client.responses

    async def awaited():
        async with resource.connect() as socket:
            events = []
            for _ in range(turns):
                await socket.response.create(model=MODEL, input="Hi")
                events += [await socket.recv() for _ in range(4)]
            return events

    if "async" in form:
        return asyncio.run(awaited())
    with resource.connect() as socket:
        return [event for _ in range(turns) for event in ask(socket)]


FORMS = pytest.mark.parametrize("form", ["sync", "async", "beta sync", "beta async"])


@FORMS
def test_each_response_is_a_span_and_the_call_is_as_untraced(serve, form):
    plain, traced = serve(answers_responses), serve(answers_responses)
    expected = converse(plain, form, 2)
    with runspan.init(exporters=[]).run("job") as run:
        events = converse(traced, form, 2)
    assert events == expected and list(map(type, events)) == list(map(type, expected))
    assert traced.received == plain.received
    spans = model_spans(run)
    assert [(span.name, tokens(span)) for span in spans] == [(f"chat {MODEL}", (10, 5))] * 2
    attributes = spans[0].attributes
    assert attributes["runspan.cost_usd"] == COST and not run.cost_partial
    assert attributes["server.port"] == traced.port
    assert attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert not [name for name in attributes if name.endswith(".messages")]


@FORMS
@pytest.mark.parametrize(
    "limit", [{"max_llm_calls": 1}, {"max_tokens": 15}, {"max_cost_usd": 5e-5}]
)
def test_a_limit_refuses_the_request_before_it_is_sent(tracer, serve, form, limit):
    server = serve(answers_responses)
    with pytest.raises(runspan.RunLimitExceeded), limited(**limit):
        converse(server, form, 5)
    assert len(server.received) == 1


def test_content_is_captured_when_asked_for(capturing, serve):
    with runspan.run("job") as run:
        converse(serve(answers_responses), "sync", 1)
    (span,) = model_spans(run)
    assert (said(span, "input"), said(span, "output")) == (["Hi"], ["Hello"])


def test_interleaved_lanes_and_queued_requests_go_to_the_runs_that_asked(tracer, serve):
    a, b = response(lane="a", tokens=(1, 1)), response(lane="b", tokens=(2, 2))
    mixed = [event for pair in zip(b, a, strict=True) for event in pair]
    server, runs = serve(in_turn((), (), mixed + response(lane="a", tokens=(3, 3)))), []
    with server.openai().responses.connect() as socket:
        for lane in "aba":
            with limited(max_llm_calls=1) as run:
                socket.send(CREATE | {"stream_id": lane})
            runs.append(run)
        with runspan.run("reader") as reader:
            for _ in runs:
                until(socket, DONE)
    assert [tokens(*model_spans(run)) for run in runs] == [(1, 1), (2, 2), (3, 3)]
    assert model_spans(reader) == []


def test_the_limits_of_a_run_that_has_ended_refuse_nobody(tracer, serve):
    with serve(answers_responses).openai().responses.connect() as socket:
        with limited(max_llm_calls=1) as run:
            ask(socket)
            left_over = contextvars.copy_context()
        assert left_over.run(ask, socket)[-1].type == DONE
    assert len(model_spans(run)) == 1


def test_a_socket_that_was_opened_before_the_patches_is_limited(serve):
    with serve(answers_responses).openai().responses.connect() as socket:
        ask(socket)
        with limited(max_llm_calls=1) as run:
            ask(socket)
            with pytest.raises(runspan.RunLimitExceeded):
                ask(socket)
    assert run.cost_usd == COST


def test_a_warm_up_is_a_call_with_the_usage_that_it_reports(tracer, serve):
    created, *_, done = response(tokens=(10, 0))
    done["response"]["output"] = []
    with (
        runspan.run("job") as run,
        serve(in_turn([created, done])).openai().responses.connect() as s,
    ):
        ask(s, generate=False)
    assert tokens(*model_spans(run)) == (10, 0) and not run.cost_partial


def test_a_rejected_request_costs_nothing_and_the_next_gets_its_own_answer(tracer, serve):
    rejection = error("previous_response_not_found", f"Unknown to {KEY}") | {"status": 400}
    server = serve(in_turn([rejection], response()))
    with runspan.run("job") as run, server.openai().responses.connect() as socket:
        ask(socket)
        ask(socket)
    failed, answered = model_spans(run)
    assert failed.attributes["error.type"] == "previous_response_not_found"
    assert failed.attributes["http.response.status_code"] == 400
    assert "Unknown to" in failed.error and KEY not in repr(run.spans)
    assert answered.error is None and run.cost_usd == COST and not run.cost_partial


def test_an_error_about_another_event_leaves_a_running_response_alone(tracer, serve):
    first, *rest = response()
    server = serve(in_turn([first], [error("unknown_event"), *rest]))
    with runspan.run("job") as run, server.openai().responses.connect() as socket:
        socket.send(CREATE)
        socket.send_raw('{"type": "nonsense"}')
        until(socket, DONE)
    (span,) = model_spans(run)
    assert (span.error, tokens(span)) == (None, (10, 5))


def test_the_successor_of_a_steered_response_is_a_call_of_its_own(capturing, serve):
    first, *rest = response(id="first")
    successor = response("Steered", previous_response_id="first")
    server = serve(in_turn([first], (), [*rest, *successor, *response("Queued")]))
    steer = {"type": "response.steer", "previous_response_id": "first", "input": "Shorter"}
    with limited(max_llm_calls=3) as run, server.openai().responses.connect() as socket:
        for event in (CREATE, CREATE | {"input": "Next"}, steer):
            socket.send(event)
        for _ in range(3):
            until(socket, DONE)
        with pytest.raises(runspan.RunLimitExceeded):
            socket.send(steer)
    talk = [said(span, "input") + said(span, "output") for span in model_spans(run)]
    assert talk == [["Hi", "Hello"], ["Shorter", "Steered"], ["Next", "Queued"]]


def test_closing_the_socket_interrupts_an_open_response(tracer, serve):
    with runspan.run("job") as run, serve(answers_responses).openai().responses.connect() as socket:
        socket.send(CREATE)
        socket.recv()
    assert [span.status for span in model_spans(run)] == ["interrupted"] and run.cost_partial


@pytest.mark.filterwarnings("error")
def test_a_broken_socket_fails_an_open_response_once(tracer, serve):
    server = serve(in_turn([response()[0], Close(1011, f"lost {KEY}")]))
    with runspan.run("job") as run, server.openai().responses.connect() as socket:
        with pytest.raises(ConnectionClosedError):
            ask(socket)
        with pytest.raises(ConnectionClosedError):
            ask(socket)
    assert [span.status for span in model_spans(run)] == ["error"]
    assert KEY not in repr(run.spans)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_refusal_of_a_request_queued_before_connecting_is_raised(tracer, serve, asynchronous):
    manager = serve(answers_responses).openai(asynchronous).responses.connect()
    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=1) as run:
        manager.send(CREATE)
        manager.send(CREATE)
        asyncio.run(manager.enter()) if asynchronous else manager.enter()
    assert len(model_spans(run)) == 1


@pytest.mark.parametrize("allowed", [1, 2])
def test_a_request_queued_while_reconnecting_is_its_senders(tracer, serve, allowed):
    server = serve(in_turn([Close(1012)], response()))
    outside = contextvars.copy_context()

    def queue_another(_):
        inside.run(socket.send, CREATE)

    connecting = server.openai().responses.connect(on_reconnecting=queue_another, initial_delay=0)
    with connecting as socket, limited(max_llm_calls=allowed) as run:
        inside = contextvars.copy_context()
        socket.send(CREATE)
        if allowed == 1:
            with pytest.raises(runspan.RunLimitExceeded):
                outside.run(next, iter(socket))
        else:
            outside.run(next, (event for event in socket if event.type == DONE))
    assert [span.status for span in model_spans(run)] == ["error", "success"][:allowed]
    assert list(map(json.loads, server.received)) == [CREATE] * allowed
