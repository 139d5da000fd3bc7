import contextlib
import gc
import sys
import types

import pytest

pytest.importorskip("smolagents")

import smolagents

import runspan
from tests.agents.scene import ANSWER, MODEL, QUESTION
from tests.agents.scenes.smolagents import Agents, writes
from tests.support.agent_scene import calls, limited, says

pytestmark = pytest.mark.filterwarnings("ignore")
OSLO = {"city": "Oslo"}
CHAT = f"chat {MODEL}"


@pytest.fixture
def agents(model_server):
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """The weather in a city.

    Args:
        city: Its name.
    """
    return f"Clear in {city}"


def test_code_is_a_step_around_its_tools_and_fails_with_them(agents, spans, model_server):
    model_server.replies(writes("weather('Oslo')\n1 / 0"), *agents.answers(ANSWER))
    agents.ask("code", [weather])
    assert spans.outline() == [
        "invoke_agent forecaster",
        f"  {CHAT}",
        "  code_execution [error]",
        "    execute_tool weather",
        f"  {CHAT}",
        "  code_execution",
    ]
    arguments = spans.named("execute_tool weather").attributes["gen_ai.tool.call.arguments"]
    assert arguments == '{"city":"Oslo"}'


def test_code_that_catches_a_refusal_does_not_get_past_it(agents, spans, model_server):
    model_server.replies(writes("try:\n  weather('Oslo')\nexcept:\n  pass\nfinal_answer('Fine')"))
    with limited(max_tool_calls=0), pytest.raises(runspan.RunLimitExceeded):
        agents.ask("code", [weather])


@pytest.mark.parametrize("way", ["sync", "code"])
def test_the_final_answer_is_no_tool_call(way, agents, spans, model_server):
    model_server.replies(*agents.answers(ANSWER))
    with limited(max_tool_calls=0):
        assert agents.ask(way, []) == ANSWER


@pytest.mark.forked
def test_nor_does_it_count_when_openinference_sees_it(agents, backend, spans, model_server):
    agents.openinference()
    model_server.replies(calls("weather", OSLO), *agents.answers(ANSWER))
    agents.ask("sync", [weather])
    assert backend.span("FinalAnswerTool")
    assert spans.named("invoke_agent forecaster").attributes["runspan.run.tool_calls"] == 1


def test_parallel_tools_share_the_limit(agents, spans, model_server):
    model_server.replies(says("", *[("weather", {"city": city}) for city in "ABCD"]))
    with limited(max_tool_calls=2), pytest.raises(runspan.RunLimitExceeded):
        agents.ask("sync", [weather])
    assert spans.outline().count("    execute_tool weather") == 2


@pytest.mark.parametrize(("tool", "arguments"), [("tides", OSLO), ("weather", {"town": "Oslo"})])
def test_a_call_that_cannot_run_is_a_failed_step(tool, arguments, agents, spans, model_server):
    model_server.replies(calls(tool, arguments), *agents.answers(ANSWER))
    assert agents.ask("sync", [weather]) == ANSWER
    assert spans.named(f"execute_tool {tool}").attributes["runspan.status"] == "invalid_args"


def test_a_managed_agent_has_its_task_and_answer_without_the_prompt_around_them(
    agents, spans, model_server
):
    replies, work = agents.managed([weather])
    model_server.replies(*replies)
    work()
    get = spans.named("invoke_agent forecaster").attributes.get
    assert (get("runspan.run.query"), get("runspan.run.reply")) == (QUESTION, ANSWER)


def test_a_full_result_gives_its_output_as_the_reply(agents, spans, model_server):
    model_server.replies(*agents.answers(ANSWER))
    assert agents.agent(None, []).run(QUESTION, return_full_result=True).output == ANSWER
    assert spans.named("invoke_agent ToolCallingAgent").attributes["runspan.run.reply"] == ANSWER


@pytest.mark.parametrize("read", [0, 1])
def test_a_stream_left_early_is_interrupted(read, agents, spans, model_server):
    model_server.replies(calls("weather", OSLO))
    stream = agents.agent("forecaster", [weather]).run(QUESTION, stream=True)
    for _ in range(read):
        next(stream)
    assert runspan.current_run_id() is None
    with contextlib.suppress(RuntimeError):  # smolagents yields as it is being closed
        stream.close()
    del stream
    gc.collect()
    assert spans.outline()[0] == "invoke_agent forecaster [interrupted]"


def test_a_refusal_that_quotes_429_is_not_taken_for_a_rate_limit(
    agents, spans, model_server, monkeypatch
):
    monkeypatch.setattr(smolagents.utils.time, "sleep", lambda _: pytest.fail("it waited"))
    model_server.replies(says())
    with limited(max_tokens=429), pytest.raises(runspan.RunLimitExceeded, match="429"):
        for _ in range(9):
            agents.model().generate([{"role": "user", "content": QUESTION}])


def test_the_answer_asked_for_after_the_last_step_can_be_refused(agents, spans, model_server):
    model_server.replies(calls("weather", OSLO), *agents.answers(ANSWER))
    agent = agents.agent("forecaster", [weather], max_steps=1)
    with limited(max_llm_calls=1), pytest.raises(runspan.RunLimitExceeded):
        agent.run(QUESTION)
    assert agent.run(QUESTION) == ANSWER


def test_a_model_that_nothing_traces_is_not_asked_again_after_a_refused_tool(agents, spans):
    class Model(smolagents.Model):
        def generate(self, *_, **__):
            asked.append(1)
            return smolagents.ChatMessage("assistant", "<code>weather('Oslo')</code>")

    asked, agent = [], agents.agent("forecaster", [weather], smolagents.CodeAgent, model=Model())
    with limited(max_tool_calls=0), pytest.raises(runspan.RunLimitExceeded):
        agent.run(QUESTION)
    assert asked == [1]


def test_a_model_in_this_process_is_counted_and_limited(agents, spans, monkeypatch):
    words = [types.SimpleNamespace(text=text) for text in ("<code>", "1 + 1")]
    tokenizer = types.SimpleNamespace(apply_chat_template=lambda *_, **__: [0] * 30)
    mlx = types.SimpleNamespace(
        load=lambda *_, **__: (None, tokenizer), stream_generate=lambda *_, **__: words
    )
    monkeypatch.setitem(sys.modules, "mlx_lm", mlx)
    monkeypatch.setattr(smolagents.models, "_is_package_available", lambda _: True)
    agent = agents.agent("forecaster", [], smolagents.CodeAgent, model=smolagents.MLXModel("tiny"))
    with limited(max_llm_calls=2) as run, pytest.raises(runspan.RunLimitExceeded):
        agent.run(QUESTION)
    assert (run.usage.input_tokens, run.usage.output_tokens) == (60, 4)
    assert spans.outline().count("    chat tiny") == 2


def test_a_stream_left_at_its_answer_is_whole(agents, spans, model_server):
    model_server.replies(*agents.answers(ANSWER))
    stream = agents.agent("forecaster", []).run(QUESTION, stream=True)
    next(step for step in stream if isinstance(step, smolagents.FinalAnswerStep))
    stream.close()
    assert spans.outline() == ["invoke_agent forecaster", f"  {CHAT}"]
