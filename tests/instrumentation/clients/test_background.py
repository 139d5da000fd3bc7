"""A background response is paid for once, when a fetch shows what it used."""

import itertools

import pytest
import requests

import runspan
from tests.support import provider_replies as replies
from tests.support.model_server import event_stream

ASK = {"model": "gpt-4o-mini", "input": "Hi", "background": True}
COST = 2.7e-05
_numbers = itertools.count()


class Job:
    def __init__(self, server):
        self.id, self.responses = f"resp_b{next(_numbers)}", server.openai().responses
        self.done = replies.response(id=self.id, background=True)
        self.queued = self.done | {"status": "queued", "output": [], "usage": None}


@pytest.fixture
def job(model_server, tracer):
    return Job(model_server)


def test_polling_completes_the_call_and_is_never_refused(model_server, job):
    model_server.replies(job.queued, job.queued, job.done)
    with runspan.run("test", limits=runspan.RunLimits(max_llm_calls=1)) as run:
        job.responses.create(**ASK)
        for _ in range(3):
            job.responses.retrieve(job.id)

    (event,) = run.events
    assert (event["usage"]["total_tokens"], event["status"]) == (120, "success")
    assert (run.cost_usd, run.cost_partial, run.usage.partial) == (COST, False, False)
    fetches = [span for span in run.spans if span.name == "fetch_response"]
    assert [span.attributes["gen_ai.response.id"] for span in fetches] == [job.id] * 3
    assert not any("usage" in key for span in fetches for key in span.attributes)


def test_a_later_run_that_fetches_the_answer_pays_for_it(model_server, job):
    model_server.replies(job.queued, job.done)
    with runspan.run("start") as first:
        job.responses.create(**ASK)
    with runspan.run("collect", limits=runspan.RunLimits(max_llm_calls=0)) as second:
        job.responses.retrieve(job.id)
        job.responses.retrieve(job.id)

    assert (len(first.events), first.cost_usd, first.cost_partial) == (1, None, True)
    assert (len(second.events), second.cost_usd, second.cost_partial) == (1, COST, False)


def test_so_does_a_process_that_never_saw_it_start(model_server, job):
    model_server.replies(job.done)
    with runspan.run("webhook") as run:
        requests.get(f"{model_server.url}/v1/responses/{job.id}")
    assert (run.events[0]["model"], run.cost_usd) == ("gpt-4o-mini", COST)


def test_fetching_an_ordinary_response_costs_nothing(model_server, job):
    model_server.replies(job.done | {"background": False})
    with runspan.run("test") as run:
        job.responses.retrieve(job.id)
    assert (run.events, run.cost_usd, run.cost_partial) == ([], 0, False)


def stream_of(job):
    created = {"type": "response.created", "response": job.queued}
    return event_stream([created, {"type": "response.completed", "response": job.done}], named=True)


@pytest.mark.parametrize("events_read", [1, 2])
def test_a_stream_that_is_taken_up_again_is_one_call(model_server, job, events_read):
    model_server.replies(stream_of(job))
    with runspan.run("test") as run:
        with job.responses.create(**ASK, stream=True) as stream:
            list(itertools.islice(stream, events_read))
        list(job.responses.retrieve(job.id, stream=True))
    assert ([event["status"] for event in run.events], run.cost_usd) == (["success"], COST)


def test_a_cancelled_or_failed_one_says_so(model_server, job):
    failed = job.queued | {"status": "failed", "error": {"code": "server_error", "message": "No"}}
    model_server.replies(job.queued, failed)
    with runspan.run("test") as run:
        job.responses.create(**ASK)
        job.responses.retrieve(job.id)
    other = Job(model_server)
    model_server.replies(other.queued, other.done | {"status": "cancelled"})
    with runspan.run("test") as second:
        other.responses.create(**ASK)
        other.responses.cancel(other.id)

    assert run.spans[0].attributes["error.type"] == "server_error"
    assert second.spans[0].attributes["gen_ai.response.finish_reasons"] == ("cancelled",)
    assert second.cost_usd == COST


def test_a_step_around_the_polling_is_the_same_call(model_server, job):
    model_server.replies(job.queued, job.done)
    with runspan.run("test") as run, runspan.step("llm_call"):
        job.responses.create(**ASK)
        job.responses.retrieve(job.id)
    assert (len(run.events), run.cost_usd, run.cost_partial) == (1, COST, False)


def test_a_stream_that_is_fetched_while_it_is_read_is_one_call(model_server, job):
    model_server.replies(stream_of(job), job.done)
    with runspan.run("test") as run:
        stream = job.responses.create(**ASK, stream=True)
        job.responses.retrieve(next(stream).response.id)
        list(stream)
    assert (len(run.events), run.cost_usd) == (1, COST)
