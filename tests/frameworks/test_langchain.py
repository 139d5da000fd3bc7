import asyncio
import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import ToolException, tool
from langchain_core.tracers.context import collect_runs
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt
from opentelemetry import trace

import runspan
from tests.support.agent_scene import calls, limited, says, types
from tests.support.model_server import Reply
from tests.support.secrets import OPENAI_KEY, PASSWORD

QUESTION = {"messages": [("user", "double 21")]}
AGENT_TREE = [
    "invoke_agent helper",
    "  graph_node model",
    "    chat gpt-4o-mini",
    "  graph_node tools",
    "    execute_tool double",
    "  graph_node model",
    "    chat gpt-4o-mini",
]


@tool
@runspan.tool
def double(x: int) -> int:
    """Double a number."""
    return 2 * x


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("one"), Document("two")]


@pytest.fixture
def model(model_server):
    return ChatOpenAI(
        model="gpt-4o-mini", base_url=f"{model_server.url}/v1", api_key="x", max_retries=0
    )


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    def sleep(seconds):
        pytest.fail(f"a retry waited for {seconds} seconds")

    real = time.sleep
    monkeypatch.setattr(time, "sleep", lambda s: sleep(s) if s > 0.4 else real(s))


def fake_model(**options):
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    replies = (AIMessage("Hi there", usage_metadata=usage) for _ in range(99))
    return GenericFakeChatModel(messages=replies, **options)


def graph_of(*nodes, checkpointer=None, **options):
    graph = StateGraph(MessagesState)
    for node in nodes:
        graph.add_node(node, **options)
    graph.add_edge(START, getattr(nodes[0], "__name__", None) or nodes[0].name)
    return graph.compile(name="flow", checkpointer=checkpointer)


async def drain(stream):
    return [item async for item in stream]


WAYS = {
    "invoke": lambda runnable, given: runnable.invoke(given),
    "ainvoke": lambda runnable, given: asyncio.run(runnable.ainvoke(given)),
    "stream": lambda runnable, given: list(runnable.stream(given)),
    "astream": lambda runnable, given: asyncio.run(drain(runnable.astream(given))),
    "events": lambda runnable, given: asyncio.run(drain(runnable.astream_events(given))),
    "batch": lambda runnable, given: runnable.batch([given]),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@pytest.mark.parametrize("way", [WAYS["events"], WAYS["batch"]], ids=["events", "batch"])
def test_an_agent_is_one_tree(spans, model, model_server, way):
    model_server.replies(calls("double", {"x": 21}), says("It is 42"))
    way(create_agent(model, [double], name="helper"), QUESTION)
    assert spans.outline() == AGENT_TREE
    assert spans.tokens() == 240
    run = spans.named("invoke_agent helper").attributes
    assert (run["runspan.run.llm_calls"], run["runspan.run.tool_calls"]) == (2, 1)
    assert run["runspan.run.query"] == "double 21"
    (event,) = [event for event in spans.tracer.events if event["type"] == "tool_call"]
    assert (event["params"], event["result"]) == ({"x": 21}, "42")


@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_the_protocol_stream_is_one_tree(spans, model, model_server):
    model_server.replies(calls("double", {"x": 21}), says("It is 42"))
    list(create_agent(model, [double], name="helper").stream_events(QUESTION, version="v3"))
    assert spans.outline() == AGENT_TREE
    assert spans.tokens() == 240


def test_a_provider_gets_the_same_tree(backend, model, model_server):
    runspan.init()
    model_server.replies(calls("double", {"x": 21}), says("It is 42"))
    with backend.tracer.start_as_current_span("request"):
        create_agent(model, [double], name="helper").invoke(QUESTION)
    names = {span.context.span_id: span.name for span in backend.spans}
    assert {(span.name, span.parent and names[span.parent.span_id]) for span in backend.spans} == {
        ("request", None),
        ("invoke_agent helper", "request"),
        ("graph_node model", "invoke_agent helper"),
        ("graph_node tools", "invoke_agent helper"),
        ("chat gpt-4o-mini", "graph_node model"),
        ("execute_tool double", "graph_node tools"),
    }
    assert len(backend.spans) == 8


@each_way
def test_a_chain_is_one_tree(spans, model, model_server, way):
    model_server.replies(says())
    prompt = ChatPromptTemplate.from_template("{context} {question}")
    chain = {"context": Shelf(), "question": RunnablePassthrough()} | prompt | model
    way((chain | StrOutputParser()).with_config(run_name="rag"), "why")
    assert spans.outline() == ["invoke_agent rag", "  retrieval", "  chat gpt-4o-mini"]
    retrieval = spans.tracer.events[0]
    assert (retrieval["query"], retrieval["hits"]) == ("why", 2)


def test_a_chain_inside_a_run_is_a_step_of_it(spans, model):
    with runspan.run("job") as run:
        (model | StrOutputParser()).invoke("hi")
    assert types(run.events) == ["llm_call", "chain"]


@each_way
def test_a_model_with_no_sdk_is_one_span(spans, way):
    way(fake_model(), "hi")
    assert spans.outline() == ["chat GenericFakeChatModel"]


def test_a_model_with_no_sdk_has_its_usage_and_content():
    tracer = runspan.init(exporters=[runspan.MemoryExporter()], capture_content=True)
    with runspan.run("job") as run:
        fake_model().invoke("hello")
    assert (run.usage.total_tokens, tracer.events[0]["usage"]["prompt_tokens"]) == (10, 7)
    attributes = run.spans[0].attributes
    assert "hello" in attributes["gen_ai.input.messages"]
    assert "Hi there" in attributes["gen_ai.output.messages"]


@each_way
def test_a_text_model_is_one_span(spans, way):
    way(FakeListLLM(responses=["Hi"]), "hi")
    assert spans.outline() == ["text_completion FakeListLLM"]


def test_a_cached_answer_spends_nothing(spans):
    model = fake_model(cache=InMemoryCache())
    with runspan.run("job") as run:
        model.invoke("hi")
        model.invoke("hi")
    assert run.usage.total_tokens == 10


def test_a_stream_left_early_is_interrupted_and_is_never_current(spans, model, model_server):
    model_server.replies(says("A long answer"))
    stream = (model | StrOutputParser()).stream("hi")
    next(stream)
    assert runspan.current_run_id() is None
    stream.close()
    assert spans.outline()[0] == "invoke_agent RunnableSequence [interrupted]"
    assert len(spans.all) == 2


def test_a_refused_request_fails_each_span_and_leaks_no_key(spans, model, model_server):
    model_server.replies(Reply({"error": {"message": f"bad key {OPENAI_KEY}"}}, 401))
    with pytest.raises(Exception, match="bad key"):
        create_agent(model, name="helper").invoke(QUESTION)
    assert spans.outline() == [f"{line} [error]" for line in AGENT_TREE[:3]]
    assert OPENAI_KEY not in repr(spans.all)


def test_a_handled_tool_error_is_a_failure(spans):
    @tool
    def login(password: str) -> str:
        """Log in."""
        raise ToolException(f"{password} is wrong")

    login.handle_tool_error = True
    assert login.invoke({"password": PASSWORD}) == f"{PASSWORD} is wrong"
    assert spans.outline() == ["execute_tool login [error]"]
    assert PASSWORD not in repr(spans.all)


def test_a_call_of_an_unknown_tool_is_recorded(spans, model, model_server):
    model_server.replies(calls("triple", {"x": 1}), says())
    create_agent(model, [double]).invoke(QUESTION)
    (event,) = [event for event in spans.tracer.events if event["type"] == "tool_call"]
    assert (event["tool"], event["status"]) == ("triple", "invalid_args")


def test_a_pause_for_a_person_is_no_failure(spans):
    def ask(state):
        return {"messages": [("ai", interrupt("sure?"))]}

    graph, config = graph_of(ask, checkpointer=InMemorySaver()), {"configurable": {"thread_id": 7}}
    graph.invoke(QUESTION, config)
    graph.invoke(Command(resume="yes"), config)
    assert spans.outline() == [
        *("invoke_agent flow", "  graph_node ask [interrupted]"),
        *("invoke_agent flow", "  graph_node ask"),
    ]
    assert {span.attributes["gen_ai.conversation.id"] for span in spans.all} == {"7"}
    assert spans.all[-1].attributes["runspan.run.reply"] == "yes"


def test_a_subgraph_is_a_nested_run(spans, model, model_server):
    model_server.replies(says())
    graph_of(create_agent(model, name="helper")).invoke(QUESTION)
    inner = [f"    {line}" for line in AGENT_TREE[:3]]
    assert spans.outline() == ["invoke_agent flow", "  graph_node helper", *inner]
    assert spans.named("invoke_agent flow").attributes["runspan.run.total_tokens"] == 120


def test_tracing_changes_neither_requests_nor_langchains_own_trace(model, model_server):
    def observe():
        model_server.replies(calls("double", {"x": 21}), says())
        with collect_runs() as collector:
            create_agent(model, [double]).invoke(QUESTION)

        def shape(run):
            return run.name, [shape(child) for child in run.child_runs]

        return [each.body for each in model_server.requests[-2:]], shape(collector.traced_runs[0])

    untraced = observe()
    runspan.init(exporters=[])
    assert observe() == untraced


@pytest.mark.parametrize(
    ("limit", "requests"), [({"max_llm_calls": 3}, 3), ({"max_tool_calls": 1}, 2)]
)
@each_way
def test_limits_get_through_retry_middleware(spans, model, model_server, way, limit, requests):
    model_server.replies(calls("double", {"x": 1}))
    middleware = [ModelRetryMiddleware(), ToolRetryMiddleware()]
    with pytest.raises(runspan.RunLimitExceeded, match=next(iter(limit))), limited(**limit):
        way(create_agent(model, [double], middleware=middleware), QUESTION)
    assert len(model_server.requests) == requests


def test_a_limit_gets_through_tool_error_handling(spans, model_server):
    @tool
    def research() -> str:
        """Ask a model."""
        return model_server.openai().chat.completions.create(model="gpt-4o-mini", messages=[]).id

    asked = AIMessage("", tool_calls=[{"name": "research", "args": {}, "id": "1"}])
    graph = graph_of(ToolNode([research], handle_tool_errors=True))
    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=0):
        graph.invoke({"messages": [asked]})
    assert model_server.requests == []


def test_a_limit_gets_through_a_nodes_retry_policy(spans):
    def think(state):
        return {"messages": [fake_model().invoke("hi")]}

    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=0):
        graph_of(think, retry_policy=RetryPolicy()).invoke(QUESTION)


@each_way
def test_a_limit_gets_through_retries_and_fallbacks(spans, way):
    chain = fake_model().with_retry().with_fallbacks([RunnableLambda(lambda _: "Sorry")])
    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=0):
        way(chain, "hi")


def test_a_node_may_catch_the_limit_of_a_run_of_its_own(spans):
    def think(state):
        try:
            with limited(max_llm_calls=0):
                fake_model().invoke("hi")
        except runspan.RunLimitExceeded:
            return {"messages": [("ai", "Too dear")]}

    assert graph_of(think).invoke(QUESTION)["messages"][-1].text == "Too dear"


def test_the_functional_api_is_one_tree(spans):
    @task
    def think():
        return fake_model().invoke("hi").text

    @entrypoint()
    def flow(_):
        return [future.result() for future in [think(), think()]]

    assert flow.invoke("go") == ["Hi there"] * 2
    thought = ["    graph_node think", "      chat GenericFakeChatModel"]
    assert spans.outline() == ["invoke_agent LangGraph", "  graph_node flow", *thought * 2]


def test_handing_over_to_the_parent_graph_is_no_failure(spans):
    def leave(state):
        return Command(graph=Command.PARENT, goto="after")

    def after(state):
        return {}

    graph_of(graph_of(leave), after).invoke(QUESTION)
    assert "graph_node after" in [span.name for span in spans.all]
    assert {span.status for span in spans.all} == {"success"}


def test_a_pause_through_our_own_tool_step_and_run_is_no_failure(spans):
    @runspan.run("inner")
    @runspan.tool
    def approve():
        with runspan.step("asking"):
            return interrupt("May I?")

    graph = StateGraph(MessagesState).add_node("ask", lambda _: approve()).set_entry_point("ask")
    graph.compile(checkpointer=InMemorySaver()).invoke(QUESTION, {"configurable": {"thread_id": 1}})

    assert [span.status for span in spans.all[:4]] == ["interrupted"] * 4


def test_another_tracers_span_of_the_graph_is_no_further_run(spans):
    class Tracing(BaseCallbackHandler):
        def on_chain_start(self, *_, parent_run_id=None, **__):
            if parent_run_id is None:
                self.span = trace.get_tracer("openinference.langchain").start_span("helper")

        def on_chain_end(self, *_, parent_run_id=None, **__):
            if parent_run_id is None:
                self.span.set_attribute("openinference.span.kind", "AGENT")
                self.span.end()

    create_agent(fake_model(), name="helper").invoke(QUESTION, {"callbacks": [Tracing()]})

    (run,) = [span for span in spans.all if span.is_run]
    assert spans.named("helper").attributes["runspan.counted_by"] == run.span_id
