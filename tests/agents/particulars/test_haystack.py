import asyncio

import pytest

pytest.importorskip("haystack")

from haystack import Document, Pipeline, component
from haystack.components.agents import State
from haystack.components.builders import ChatPromptBuilder
from haystack.components.generators.chat import FallbackChatGenerator
from haystack.core.errors import BreakpointException, PipelineRuntimeError
from haystack.dataclasses import ChatMessage
from haystack.dataclasses.breakpoints import Breakpoint
from haystack.tools import Tool, create_tool_from_function

import runspan
from runspan.events.flat import to_event
from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION
from tests.agents.scenes.haystack import MESSAGES, Agents, retriever, run_pipeline
from tests.support.agent_scene import Spans, calls, limited, says
from tests.support.model_server import Reply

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


def answer_from_documents(way, agents):
    template = [ChatMessage.from_user(INSTRUCTIONS + "{{ documents }} {{ query }}")]
    parts = {"find": retriever(), "prompt": ChatPromptBuilder(template), "llm": agents.model()}
    links = ("find.documents", "prompt.documents"), ("prompt.prompt", "llm.messages")
    return run_pipeline(way, parts, {"query": QUESTION}, *links)


@pytest.mark.parametrize("way", ["sync", "async", "streamed"])
def test_a_pipeline_is_a_run_of_its_components(way, agents, spans, model_server):
    model_server.replies(says(ANSWER))
    answer_from_documents(way, agents)
    assert spans.outline() == [
        "invoke_agent manager",
        "  component find",
        "    retrieval",
        "  component prompt",
        "  component llm",
        f"    {CHAT}",
    ]
    get = spans.named("invoke_agent manager").attributes.get
    assert (get("runspan.run.query"), get("runspan.run.reply")) == (QUESTION, ANSWER)
    assert INSTRUCTIONS not in repr(spans.all)


@pytest.mark.parametrize("way", ["sync", "async", "streamed"])
def test_a_pipeline_wraps_any_error_but_a_refusal(way, agents, spans, model_server):
    model_server.replies(Reply({"error": {"message": "no such key"}}, 401))
    with limited(max_llm_calls=1):
        with pytest.raises(PipelineRuntimeError):
            answer_from_documents(way, agents)
        with pytest.raises(runspan.RunLimitExceeded):
            answer_from_documents(way, agents)


def test_an_agent_is_named_after_its_component(agents, spans, model_server):
    replies, work = agents.in_pipeline([weather], "sync")
    model_server.replies(*replies)
    work()
    assert spans.outline()[1:4] == [
        "  component forecaster",
        "    invoke_agent forecaster",
        f"      {CHAT}",
    ]


def test_an_agent_as_a_tool_gives_its_answer_and_not_its_prompt(agents, spans, model_server):
    replies, work = agents.agent_as_tool([weather])
    model_server.replies(*replies)
    work()
    assert spans.named("execute_tool forecaster").attributes["gen_ai.tool.call.result"] == ANSWER
    assert INSTRUCTIONS not in repr(spans.all)


def test_what_is_injected_into_a_tool_is_in_neither_its_arguments_nor_its_error(
    agents, spans, model_server
):
    def tides(city: str, history: list, state: State) -> str:
        raise ConnectionError("the tide gauge is down")

    tool = create_tool_from_function(tides, inputs_from_state={"messages": "history"})
    model_server.replies(calls("tides", OSLO), says(ANSWER))
    agents.ask("sync", [tool])
    get = spans.named("execute_tool tides").attributes.get
    assert get("gen_ai.tool.call.arguments") == '{"city":"Oslo"}'
    assert get("error.type") == "ConnectionError"
    assert INSTRUCTIONS not in repr(spans.all)


def test_an_unknown_tool_is_a_failed_step(agents, spans, model_server):
    model_server.replies(calls("tides", OSLO), says(ANSWER))
    assert agents.ask("sync", [weather]) == ANSWER
    assert spans.named("execute_tool tides").attributes["runspan.status"] == "invalid_args"


@pytest.mark.parametrize("way", ["sync", "async"])
def test_parallel_tools_share_the_limit(way, agents, spans, model_server):
    model_server.replies(says("", *[("weather", {"city": city}) for city in "ABCD"]))
    with limited(max_tool_calls=2), pytest.raises(runspan.RunLimitExceeded):
        agents.ask(way, [weather])
    assert sum("execute_tool weather" in line for line in spans.outline()) == 2


@pytest.mark.skipif(not hasattr(Tool, "invoke_async"), reason="new in Haystack 3")
def test_an_async_tool_is_one_call(agents, spans, model_server):
    async def weather(city: str) -> str:
        return "Clear"

    model_server.replies(*agents.forecast())
    agents.ask("async", [weather])
    assert spans.named("execute_tool weather").attributes["gen_ai.tool.call.result"] == "Clear"


def test_no_fallback_answers_a_refusal(agents, spans):
    model = FallbackChatGenerator([agents.model(), agents.model()])
    with limited(max_llm_calls=0), pytest.raises(runspan.RunLimitExceeded):
        model.run(MESSAGES)


def test_a_breakpoint_is_no_failure(spans):
    pipeline = Pipeline()
    pipeline.add_component("find", retriever())
    with pytest.raises(BreakpointException):
        pipeline.run({"query": QUESTION}, break_point=Breakpoint("find"))
    assert {span.status for span in spans.all} == {"interrupted"}


@component
class VectorRetriever:
    @component.output_types(documents=list[Document])
    def run(self, query_embedding: list[float]):
        return {"documents": [Document(content="Oslo")]}

    @component.output_types(documents=list[Document])
    async def run_async(self, query_embedding: list[float]):
        return await asyncio.to_thread(self.run, query_embedding)


def test_a_retriever_of_your_own_made_before_init_is_one_retrieval_with_no_vector():
    early = VectorRetriever()
    runspan.init(exporters=[spans := Spans()])
    run_pipeline("async", {"find": early}, {"query_embedding": [0.125]})
    assert to_event(spans.named("retrieval"))["hits"] == 1
    assert "0.125" not in repr(spans.all)
    assert VectorRetriever().__haystack_supports_async__


def test_a_tools_error_does_not_bring_the_conversation_with_it(agents, spans, model_server):
    def recall(history: list):
        """What was said."""
        raise ValueError("the archive is down")

    model_server.replies(calls("recall", {}))
    tool = create_tool_from_function(recall, inputs_from_state={"messages": "history"})
    pipeline = Pipeline()
    pipeline.add_component("agent", agents.agent([tool], raise_on_tool_invocation_failure=True))
    with pytest.raises(PipelineRuntimeError, match=INSTRUCTIONS):
        pipeline.run({"messages": MESSAGES})
    assert INSTRUCTIONS not in repr(spans.all) and "the archive is down" in repr(spans.all[-1])
