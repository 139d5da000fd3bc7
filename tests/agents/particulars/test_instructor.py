import asyncio

import pytest

pytest.importorskip("instructor")

import instructor
import openai
import tenacity
from pydantic import BaseModel

import runspan
from tests.agents.scene import MODEL, QUESTION
from tests.support.agent_scene import calls, limited

pytestmark = pytest.mark.filterwarnings("ignore")
WAYS = ["sync", "async", "partial"]
VALID, INVALID = calls("Forecast", {"degrees": 7}), calls("Forecast", {"degrees": "mild"})


class Forecast(BaseModel):
    degrees: int


def extract(way, model_server, max_retries=3):
    kind = openai.AsyncOpenAI if way == "async" else openai.OpenAI
    client = instructor.from_openai(kind(base_url=f"{model_server.url}/v1", api_key="x"))
    request = {"model": MODEL, "response_model": Forecast, "max_retries": max_retries}
    request["messages"] = [{"role": "user", "content": QUESTION}]
    if way == "partial":
        return list(client.create_partial(**request))[-1]
    return asyncio.run(client.create(**request)) if way == "async" else client.create(**request)


@pytest.mark.parametrize("way", WAYS)
def test_a_refusal_reaches_the_caller(way, tracer, model_server):
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        extract(way, model_server)
    assert model_server.requests == []


@pytest.mark.parametrize("way", ["sync", "async"])
def test_a_policy_retries_a_bad_answer_and_does_not_wait_on_a_refusal(way, tracer, model_server):
    model_server.replies(INVALID)
    waits, kind = [], tenacity.AsyncRetrying if way == "async" else tenacity.Retrying
    policy = kind(stop=tenacity.stop_after_attempt(9), before_sleep=waits.append)
    with limited(max_llm_calls=2), pytest.raises(runspan.RunLimitExceeded):
        extract(way, model_server, policy)
    assert len(model_server.requests) == len(waits) == 2


@pytest.mark.parametrize("way", WAYS)
def test_an_answer_within_the_limits_is_counted(way, tracer, model_server):
    model_server.replies(VALID)
    with limited(max_llm_calls=1, max_tokens=1000) as run:
        assert extract(way, model_server).degrees == 7
    assert run.usage.total_tokens == 120


def test_its_own_error_is_kept_for_answers_that_never_fit(tracer, model_server):
    from instructor.core import InstructorRetryException

    model_server.replies(INVALID)
    with limited(max_llm_calls=9), pytest.raises(InstructorRetryException):
        extract("sync", model_server, 1)
