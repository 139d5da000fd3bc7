import pytest

pytest.importorskip("LightAgent")

from LightAgent import LightFlow

import runspan
from tests.agents.scene import ANSWER, QUESTION
from tests.agents.scenes.lightagent import Agents
from tests.support.agent_scene import calls, limited, says
from tests.support.model_server import Reply

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def builder(model_server):
    model_server.replies(says(ANSWER))
    return Agents(f"{model_server.url}/v1")


@pytest.fixture
def flow(builder):
    flow = LightFlow().step("draft", agent=builder.agent("writer"), timeout=60)  # so on a thread
    return flow.step("check", agent=builder.agent("editor"), depends_on=["draft"], max_retry=3)


@pytest.mark.parametrize("form", ["object", "dict", "str"])
def test_a_flow_is_one_tree(spans, flow, form):
    flow.run(QUESTION, result_format=form)
    assert spans.outline() == [
        "invoke_agent LightFlow",
        *("  invoke_agent writer", "    chat gpt-4o-mini"),
        *("  invoke_agent editor", "    chat gpt-4o-mini"),
    ]
    run = spans.named("invoke_agent LightFlow").attributes
    assert (run["runspan.run.query"], run["runspan.run.reply"]) == (QUESTION, ANSWER)


def test_a_step_that_fails_fails_the_flow(spans, flow, model_server):
    model_server.replies(Reply({"error": {"message": "no such key"}}, 401))
    assert not flow.run(QUESTION).success
    assert spans.outline()[0] == "invoke_agent LightFlow [error]"


def test_a_flow_that_awaits_approval_is_interrupted(spans, builder):
    LightFlow().step("pay", agent=builder.agent("payer"), requires_approval=True).run(QUESTION)
    assert spans.outline() == ["invoke_agent LightFlow [interrupted]"]


def test_a_limit_gets_out_of_a_flow(spans, flow, model_server):
    with limited(max_llm_calls=1), pytest.raises(runspan.RunLimitExceeded):
        flow.run(QUESTION)
    assert len(model_server.requests) == 1


def test_usage_that_comes_after_a_streams_finish_reason_is_unknown(spans, builder, model_server):
    def weather(city):
        """Today's weather in a city."""
        return "Clear"

    model_server.replies(calls("weather", {"city": "Oslo"}), says(ANSWER))
    with runspan.run("job") as run:
        builder.ask("streamed", [weather])
    assert (run.usage.total_tokens, run.usage.partial) == (None, True)
