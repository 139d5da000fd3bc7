import asyncio
import json

from llama_index.core import SummaryIndex, set_global_tokenizer
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.memory import Memory
from llama_index.core.schema import TextNode
from llama_index.core.workflow import StartEvent, StopEvent, Workflow, step
from llama_index.llms.openai import OpenAI
from llama_index.observability.otel import LlamaIndexOpenTelemetry
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from opentelemetry import trace
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene
from tests.support.agent_scene import calls, says

set_global_tokenizer(str.split)  # older workflows copy the default one at each step, for seconds


def run(workflow, **given):
    """A workflow can be started only in a running loop."""

    async def wait():
        return await workflow.run(**given)

    return asyncio.run(wait())


def in_its_form(as_call, as_text):
    """A ReAct agent describes its tools in its prompt, and reads the model's text."""
    return lambda request: (as_text if b"Action Input" in request.body else as_call)(request)


class Agents(Scene):
    ways = ("async", "streamed", "ReAct", "AgentWorkflow")

    def calls(self, tool, arguments):
        text = f"Thought: So\nAction: {tool}\nAction Input: {json.dumps(arguments)}"
        return in_its_form(calls(tool, arguments), says(text))

    def answers(self, text):
        return [in_its_form(says(text), says(f"Thought: So\nAnswer: {text}"))]

    def model(self):
        return OpenAI(MODEL, api_base=self.url, api_key="x", max_retries=0)

    def agent(self, name, tools=(), kind=FunctionAgent, **options):
        options |= {"description": name, "system_prompt": INSTRUCTIONS}
        return kind(name=name, tools=list(tools), llm=self.model(), **options)

    def ask(self, way, tools):
        kind = ReActAgent if way == "ReAct" else FunctionAgent
        agent = self.agent("forecaster", tools, kind, streaming=way != "async")
        if way == "AgentWorkflow":
            agent = AgentWorkflow([agent])

        async def read():
            handler = agent.run(QUESTION, memory=Memory.from_defaults(session_id=SESSION))
            if way == "streamed":
                async for _ in handler.stream_events():
                    pass
            return str(await handler)

        return asyncio.run(read())

    def forecast(self):
        return [self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]

    def handoff(self, tools):
        agents = [self.agent("manager"), self.agent("forecaster", tools)]
        team = AgentWorkflow(agents, root_agent="manager")
        replies = [self.calls("handoff", {"to_agent": "forecaster", "reason": "It knows"})]
        return replies + self.forecast(), lambda: run(team, user_msg=QUESTION)

    def agent_as_tool(self, tools):
        async def forecast() -> str:
            """Ask the forecaster."""
            return str(await self.agent("forecaster", tools).run(QUESTION))

        replies = [self.calls("forecast", {}), *self.forecast()]
        return replies, lambda: run(self.agent("manager", [forecast]), user_msg=QUESTION)

    def workflow(self, tools):
        agent = self.agent("forecaster", tools)

        class Forecast(Workflow):
            @step
            async def answer(self, event: StartEvent) -> StopEvent:
                return StopEvent(str(await agent.run(event.query)))

        return self.forecast(), lambda: run(Forecast(workflow_name="manager"), query=QUESTION)

    teams = {"handoff": handoff, "agent as a tool": agent_as_tool, "workflow": workflow}  # noqa: RUF012

    def index(self):
        return SummaryIndex([TextNode(text="Clear"), TextNode(text="Calm")])

    def retrieve(self):
        self.index().as_retriever().retrieve(QUESTION)

    def own_tracing(self):
        options = {"span_exporter": InMemorySpanExporter(), "span_processor": "simple"}
        provider = trace.get_tracer_provider()
        LlamaIndexOpenTelemetry(tracer_provider=provider, **options).start_registering()

    def openinference(self):
        LlamaIndexInstrumentor().instrument()
