import asyncio

import pytest

pytest.importorskip("langchain")
pytest.importorskip("langchain_openai")

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.tools import tool
from langchain_core.tracers.context import collect_runs

import runspan
from tests.agents.scenes.langchain import STATE, Agents, drain
from tests.support.agent_scene import Spans, calls, limited, says

each_batch = pytest.mark.parametrize(
    "batch",
    [
        lambda chain, *args, **options: chain.batch(*args, **options),
        lambda chain, *args, **options: asyncio.run(chain.abatch(*args, **options)),
    ],
    ids=["sync", "async"],
)
BRANCH = ["  batch_input", "    execute_tool check", "    chat gpt-4o-mini"]


@tool
def check(text: str) -> str:
    """Pass a text on, unless it is bad."""
    if text == "bad":
        raise ValueError("a bad text")
    return text


@pytest.fixture
def spans():
    sink = Spans()
    sink.tracer = runspan.init(exporters=[runspan.MemoryExporter(), sink])
    return sink


@pytest.fixture
def model(model_server):
    model_server.replies(says())
    return Agents(f"{model_server.url}/v1").model()


@pytest.fixture
def chain(model):
    return check | model | StrOutputParser()


@each_batch
@pytest.mark.parametrize("wrapped", ["plain", "retried", "with fallbacks", "retried link"])
def test_each_input_of_a_batch_has_its_own_branch(spans, chain, model, batch, wrapped):
    chain = {
        "plain": chain,
        "retried": chain.with_retry(),
        "with fallbacks": chain.with_fallbacks([chain]),
        "retried link": check | model.with_retry() | StrOutputParser(),
    }[wrapped]
    assert batch(chain, ["0", "1", "2"], {"run_name": "many"}) == ["Done"] * 3

    assert spans.outline() == ["invoke_agent many", *BRANCH * 3]
    assert spans.named("invoke_agent many").attributes["runspan.run.total_tokens"] == 360
    branches = sorted((s for s in spans.all if s.name == "batch_input"), key=lambda s: s.start_ns)
    results = {
        s.parent_id: s.attributes.get("gen_ai.tool.call.result")
        for s in spans.all
        if "check" in s.name
    }
    assert [results[branch.span_id] for branch in branches] == ["0", "1", "2"]
    assert {event.get("index") for event in spans.tracer.events} == {None, 0, 1, 2}


@each_batch
def test_an_input_that_fails_fails_its_branch_alone(spans, chain, batch):
    batch(chain, ["bad", "good"], return_exceptions=True)
    assert spans.outline()[1:] == [f"{line} [error]" for line in BRANCH[:2]] + BRANCH


@each_batch
def test_a_limit_gets_out_of_a_batch(spans, chain, batch, model_server):
    with limited(max_llm_calls=1), pytest.raises(runspan.RunLimitExceeded):
        batch(chain, ["a", "b"], return_exceptions=True)
    assert len(model_server.requests) == 1
    assert [span.name for span in spans.all].count("batch_input") == 2


@each_batch
def test_a_batch_keeps_langchains_own_trace(batch):
    chain = check | FakeListChatModel(responses=["Hi"]) | StrOutputParser()

    def shape(run):
        return run.name, run.tags, [shape(child) for child in run.child_runs]

    def observe():
        with collect_runs() as collector:
            batch(chain, ["a", "b"])
        return sorted(str(shape(run)) for run in collector.traced_runs)

    untraced = observe()
    runspan.init(exporters=[])
    assert observe() == untraced


def test_a_batch_inside_a_chain_has_branches(spans, chain):
    RunnableLambda(chain.batch, name="outer").invoke(["a", "b"])
    inner = [f"  {line}" for line in BRANCH * 2]
    assert spans.outline() == ["invoke_agent outer", "  chain RunnableSequence", *inner]


def test_one_request_for_a_whole_batch_is_in_no_branch(spans):
    (FakeListLLM(responses=["Hi"]) | StrOutputParser()).batch(["a", "b"])
    assert spans.outline()[1:] == [*BRANCH[:1] * 2, "  text_completion FakeListLLM"]


@pytest.mark.parametrize(
    "read",
    [lambda chain: list(chain.stream("a")), lambda chain: asyncio.run(drain(chain.astream("a")))],
    ids=["sync", "async"],
)
def test_a_streamed_map_or_function_is_a_run(spans, read):
    model = FakeListChatModel(responses=["Hi"])
    read(RunnableParallel(answer=model).with_config(run_name="map"))
    read(RunnableLambda(lambda _: model, name="function"))
    chat = "  chat FakeListChatModel"
    assert spans.outline() == ["invoke_agent map", chat, "invoke_agent function", chat]


@pytest.mark.parametrize(
    "config", [{"configurable": {"session_id": "s"}}, {"metadata": {"thread_id": "s"}}]
)
def test_a_chains_session_is_the_conversation(spans, chain, config):
    chain.with_config(config).invoke("a")
    assert {span.attributes["gen_ai.conversation.id"] for span in spans.all} == {"s"}


def test_a_text_models_cached_answer_spends_nothing(spans):
    model = FakeListLLM(responses=["Hi"], cache=InMemoryCache())
    for _ in range(2):
        model.invoke("a")
    assert [span.attributes.get("runspan.cost_usd") for span in spans.all] == [None, 0]


def test_a_tools_own_limit_is_not_retried_and_other_errors_are(spans, model, model_server):
    tried = []

    def research() -> str:
        """Ask a model."""
        tried.append(1)
        if len(tried) == 1:
            raise ConnectionError("try again")
        with limited(max_llm_calls=0):
            return model.invoke("a").text

    model_server.replies(calls("research"), says())
    agent = create_agent(model, [research], middleware=[ToolRetryMiddleware(initial_delay=0)])
    with pytest.raises(runspan.RunLimitExceeded):
        agent.invoke(STATE)
    assert len(tried) == 2
