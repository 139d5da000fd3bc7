import asyncio
import json
import threading
from dataclasses import dataclass

import pytest

pytest.importorskip("crewai")

from crewai import Crew, Flow
from crewai.flow import HumanFeedbackPending, human_feedback, listen, start
from crewai.flow.persistence import SQLiteFlowPersistence

import runspan
from tests.agents.scene import ANSWER, INSTRUCTIONS, QUESTION, SESSION
from tests.agents.scenes.crewai import Agents
from tests.support import programs
from tests.support.agent_scene import Spans, calls, limited, says
from tests.support.model_server import Reply

pytestmark = pytest.mark.filterwarnings("ignore")
CHAT = "chat gpt-4o-mini"


@pytest.fixture
def agents(model_server):
    return Agents(f"{model_server.url}/v1")


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Clear in {city}"


def test_a_retried_task_is_one_run_of_its_agent(agents, spans, model_server):
    model_server.replies(Reply({"error": {"message": "busy"}}, 400), says(ANSWER))
    agents.crew("desk", agents.agent("forecaster\n")).kickoff()
    assert spans.outline() == [
        "invoke_agent desk",
        "  task",
        "    invoke_agent forecaster",
        f"      {CHAT} [error]",
        f"      {CHAT}",
    ]


def test_parallel_tools_stop_at_the_limit_and_the_crew_runs_again(agents, spans, model_server):
    crew = agents.crew("desk", agents.agent("forecaster", [weather]))
    model_server.replies(says("", *[("weather", {"city": city}) for city in "ABC"]), says(ANSWER))
    with limited(max_tool_calls=2), pytest.raises(runspan.RunLimitExceeded):
        crew.kickoff()
    assert spans.outline().count("        execute_tool weather") == 2
    assert len(model_server.requests) == 1
    assert crew.kickoff().raw == ANSWER


def test_a_call_that_the_cache_answers_counts(agents, spans, model_server):
    ran = []

    def tides(city: str) -> str:
        """Today's tides in a city."""
        ran.append(city)
        return "Low"

    model_server.replies(calls("tides", {"city": "Oslo"}))
    with limited(max_tool_calls=3), pytest.raises(runspan.RunLimitExceeded):
        agents.crew("desk", agents.agent("forecaster", [tides]), cache=True).kickoff()
    assert (ran, spans.outline().count("        execute_tool tides")) == (["Oslo"], 3)


def test_a_model_without_function_calling_has_its_tools_traced(agents, spans, model_server):
    agent = agents.agent("forecaster", [weather])
    object.__setattr__(agent.llm, "supports_function_calling", lambda: False)
    action = 'Thought: So\nAction: weather\nAction Input: {"city": "Oslo"}'
    model_server.replies(says(action), says(f"Final Answer: {ANSWER}"))
    assert agent.kickoff(QUESTION).raw == ANSWER
    get = spans.named("execute_tool weather").attributes.get
    assert get("gen_ai.tool.call.arguments") == '{"city":"Oslo"}'

    model_server.replies(says(action.replace("Oslo", "Bergen")))
    with limited(max_tool_calls=0), pytest.raises(runspan.RunLimitExceeded):
        agent.kickoff(QUESTION)


def test_a_failure_that_a_tool_returns_fails_its_step(agents, spans, model_server):
    failure = pytest.importorskip("crewai.tools.tool_failure").ToolFailure(message="no gauge")

    def tides():
        """Today's tides."""
        return failure

    model_server.replies(calls("tides"), says(ANSWER))
    agents.agent("forecaster", [tides]).kickoff(QUESTION)
    assert spans.named("execute_tool tides").error == "no gauge"


def test_an_agent_that_is_kicked_off_in_an_event_loop_is_one_run(agents, spans):
    async def ask():
        return await agents.agent("forecaster").kickoff([{"role": "user", "content": QUESTION}])

    asyncio.run(ask())
    assert spans.outline() == ["invoke_agent forecaster", f"  {CHAT}"]
    assert spans.all[-1].attributes["runspan.run.query"] == QUESTION


def conversations(spans):
    return {span.attributes.get("gen_ai.conversation.id") for span in spans.all}


class Echo(Flow):
    @start()
    def answer(self):
        return ANSWER


@pytest.mark.parametrize("stream", [False, True])
def test_a_flows_id_is_the_conversation(spans, stream):
    result = Echo(stream=stream).kickoff({"id": SESSION, "city": "Oslo"})
    if stream:
        list(result)
    assert spans.outline() == ["invoke_agent Echo", "  flow_method answer"]
    assert conversations(spans) == {SESSION}
    get = spans.all[-1].attributes.get
    assert (get("runspan.run.query"), get("runspan.run.reply")) == ('{"city":"Oslo"}', ANSWER)


def test_an_id_that_a_flow_made_up_yields_to_the_callers(spans):
    with runspan.run("request", conversation_id=SESSION):
        Echo().kickoff()
    assert conversations(spans) == {SESSION}


def test_a_turn_of_a_conversation_has_its_message_and_session(spans):
    class Chat(Flow):
        conversational = True

        def route_turn(self, context):
            return "forecast"

        @listen("forecast")
        def answer(self):
            return ANSWER

    Chat().handle_turn(QUESTION, session_id=SESSION)
    assert [line for line in spans.outline() if "invoke_agent" in line] == ["invoke_agent Chat"]
    assert spans.all[-1].attributes["runspan.run.query"] == QUESTION
    assert conversations(spans) == {SESSION}


def test_a_flow_that_awaits_a_person_is_interrupted_and_then_resumed(spans):
    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context)

    class Review(Flow):
        @start()
        @human_feedback(message="Good?", provider=Later())
        def draft(self):
            return ANSWER

        @listen(draft)
        def send(self):
            return "Sent"

    saved = SQLiteFlowPersistence("flows.db")
    flow_id = Review(persistence=saved).kickoff().context.flow_id
    assert Review.from_pending(flow_id, saved).resume("Yes") == "Sent"
    assert spans.outline() == [
        "invoke_agent Review [interrupted]",
        "  flow_method draft [interrupted]",
        "invoke_agent Review",
        "  flow_method send",
    ]
    assert conversations(spans) == {flow_id}


def test_crewais_own_trace_is_as_without_runspan(agents, backend, model_server):
    session = pytest.importorskip("crewai.telemetry.tracing.session")

    def their_tree():
        model_server.replies(calls("weather", {"city": "Oslo"}), says(ANSWER))
        with session.telemetry_session("kickoff", "desk", [theirs := type(backend.exporter)()]):
            agents.ask("crew", [weather])
        names = {span.context.span_id: span.name for span in theirs.get_finished_spans()}
        return sorted(
            (span.name, names.get(span.parent.span_id, "a stranger") if span.parent else "")
            for span in theirs.get_finished_spans()
        )

    untraced = their_tree()
    runspan.init(exporters=[spans := Spans(), runspan.OTelExporter()])
    with runspan.run("request"):
        assert their_tree() == untraced != []
    assert spans.tokens() == 240
    assert [line for line in spans.outline() if line[0] != " "] == ["invoke_agent request"]


def test_nothing_of_ours_goes_into_crewais_telemetry(otlp_receiver):
    """CrewAI 1.15.1 makes the provider of its telemetry the global one."""
    program = f"""
        import os, sys
        from crewai_core.telemetry import OTLPSpanExporter

        def stay_local(event, arguments):
            if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
                os._exit(9)

        sys.addaudithook(stay_local)
        OTLPSpanExporter.export = lambda _, spans: print([span.name for span in spans])
        for switch in ("CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_TRACKING", "DO_NOT_TRACK"):
            del os.environ[switch]
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = "{otlp_receiver.url}"
        import runspan
        runspan.init()
        from crewai import Flow
        from crewai.flow import start

        class Echo(Flow):
            @start()
            def answer(self): ...

        Echo().kickoff()
    """
    sent_home = programs.run(program).stdout
    assert "'Flow Execution'" in sent_home and "invoke_agent" not in sent_home
    assert {span.name for span in otlp_receiver.spans} == {
        "invoke_agent Echo",
        "flow_method answer",
    }


def test_a_flow_that_returns_its_crews_output_keeps_no_prompt(agents, spans, model_server):
    @dataclass
    class Report:
        forecast: object

    class Forecast(Flow):
        @start()
        def ask(self):
            return Report(agents.crew("crew", agents.agent("keeper")).kickoff())

    model_server.replies(says(ANSWER))
    assert Forecast().kickoff().forecast.raw == ANSWER
    reply = spans.named("invoke_agent Forecast").attributes["runspan.run.reply"]
    assert json.loads(reply) == {"forecast": ANSWER}
    assert INSTRUCTIONS not in repr(spans.all)


def test_a_task_in_a_thread_stays_under_the_limit_that_ended_its_crew(agents, spans, model_server):
    is_in_tool, crew_has_ended = threading.Event(), threading.Event()

    def wait() -> str:
        """Takes long."""
        is_in_tool.set()
        crew_has_ended.wait(30)
        return "Done"

    def reply(request):
        if b"laggard" in request.body:
            return calls("wait")(request)
        is_in_tool.wait(30)
        return calls("weather", {"city": "Oslo"})(request)

    first, laggard = agents.agent("first", [weather]), agents.agent("laggard", [wait], max_iter=3)
    tasks = [agents.task(each, async_execution=True) for each in (first, laggard)]
    crew = Crew(agents=[first, laggard], tasks=[*tasks, agents.task(first)])
    model_server.replies(reply)
    with limited(max_llm_calls=2), pytest.raises(runspan.RunLimitExceeded):
        crew.kickoff()
    threads = [each for each in threading.enumerate() if each.name.endswith("(run)")]
    crew_has_ended.set()
    for thread in threads:
        thread.join(30)
    assert len(model_server.requests) == 2
    assert spans.named("invoke_agent laggard").status == "error"
