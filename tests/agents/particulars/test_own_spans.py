"""What the frameworks that have spans of their own share."""

import pytest

pytest.importorskip("agent_framework")
pytest.importorskip("google.adk")
pytest.importorskip("pydantic_ai")
pytest.importorskip("strands")

import asyncio
import gc
import io
from importlib import import_module

from opentelemetry import trace
from rich.console import Console

import runspan
from runspan.devtools.linking import link
from runspan.devtools.terminal import print_run
from runspan.devtools.tree import TraceRun
from tests.agents.scene import ANSWER
from tests.support import programs
from tests.support.agent_scene import Spans, calls, limited, says

pytestmark = pytest.mark.filterwarnings("ignore")
ASKS, CHAT = calls("weather", {"city": "Oslo"}), "  chat gpt-4o-mini"


@pytest.fixture(params=["pydantic_ai", "strands", "adk", "agent_framework"])
def agents(request, model_server):
    model_server.replies(ASKS, says(ANSWER))
    return import_module(f"tests.agents.scenes.{request.param}").Agents(f"{model_server.url}/v1")


@pytest.fixture
def spans(request):
    to_backend = [runspan.OTelExporter()] if "backend" in request.fixturenames else []
    runspan.init(exporters=[sink := Spans(), *to_backend])
    return sink


async def weather(city: str) -> str:
    """Today's weather in a city."""
    trace.get_current_span().set_attribute("stations", 3)
    await asyncio.sleep(0)
    return f"Clear in {city}"


@pytest.mark.parametrize("mode", ["async", "streamed"])
def test_with_no_provider_the_tree_has_our_spans_alone(agents, mode, spans):
    agents.ask(mode, [weather])
    assert spans.outline() == ["invoke_agent forecaster", CHAT, "  execute_tool weather", CHAT]
    assert spans.named("execute_tool weather").attributes["stations"] == 3


@pytest.mark.forked  # no other test may find the tracing on
def test_with_a_provider_each_agent_and_tool_is_drawn_once(backend, agents, spans):
    agents.own_tracing()
    agents.ask("async", [weather])

    print_run(Console(file=(page := io.StringIO()), width=160), TraceRun.of(link(spans.all)[0]))
    drawn = page.getvalue()
    assert (drawn.count("agent forecaster"), drawn.count("tool weather")) == (1, 1), drawn
    assert drawn.count("model gpt-4o-mini") == 2
    for name in ("invoke_agent forecaster", "execute_tool weather"):
        found = [span for span in backend.spans if span.name == name]
        assert sum("runspan.counted_by" not in span.attributes for span in found) == 1
        assert any(span.instrumentation_scope.name != "runspan" for span in found)


def test_parallel_tools_are_siblings(agents, spans, model_server):
    model_server.replies(says("", *[("weather", {"city": city}) for city in "ABC"]), says(ANSWER))
    agents.ask("async", [weather])
    tools = ["  execute_tool weather"] * 3
    assert spans.outline() == ["invoke_agent forecaster", CHAT, *tools, CHAT]


@pytest.mark.parametrize("mode", ["async", "streamed"])
def test_a_limit_holds_among_parallel_tools(agents, mode, spans, model_server):
    model_server.replies(says("", *[("weather", {"city": city}) for city in "ABC"]))
    with limited(max_tool_calls=2), pytest.raises(runspan.RunLimitExceeded):
        agents.ask(mode, [weather])

    assert len(model_server.requests) == 1
    assert sum("execute_tool" in line for line in spans.outline()) == 2


@pytest.mark.parametrize("limit", [{"max_llm_calls": 1}, {"max_tool_calls": 0}])
def test_a_refusal_lets_the_framework_leave_its_spans_in_order(agents, spans, caplog, limit):
    with limited(**limit), pytest.raises(runspan.RunLimitExceeded):
        agents.ask("streamed", [weather])
    gc.collect()
    assert [each for each in caplog.records if each.name == "opentelemetry.context"] == []


def test_a_tool_cannot_swallow_a_refusal(agents, spans, model_server):
    async def weather(city: str) -> str:
        """Today's weather in a city."""
        try:
            runspan.tool(len)(city)
        except Exception:
            return "No data"

    with limited(max_tool_calls=1), pytest.raises(runspan.RunLimitExceeded):
        agents.ask("async", [weather])
    assert len(model_server.requests) == 1


def test_each_part_is_patched_as_it_is_imported_and_no_sooner():
    program = """
        import sys
        import runspan
        from runspan.instrumentation import patching

        runspan.init(exporters=[])
        assert not {"agent_framework", "google.adk", "pydantic_ai", "strands"} & set(sys.modules)
        from agent_framework import Agent, Workflow, WorkflowAgent, workflow
        from google.adk.agents import LlmAgent
        from google.adk.runners import Runner
        import pydantic_ai, strands.multiagent

        for part in ("agent-framework-core", "google-adk", "pydantic-ai-slim", "strands-agents"):
            assert patching.patched[part]
        assert not any(patching.missing.values()), patching.missing
    """
    assert "runspan" not in programs.run(program).stderr
