import asyncio
import json

import dspy
from openinference.instrumentation.dspy import DSPyInstrumentor

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, Scene
from tests.support.agent_scene import says
from tests.support.provider_replies import response, response_stream

SUBMITS = (
    "submit" in dspy.ReAct("question -> answer", []).tools
)  # older ones write their calls as text
SIGNATURE = dspy.Signature("question -> answer", INSTRUCTIONS)


def responds(text, *calls):
    """DSPy 3.5 asks OpenAI's models through the Responses API."""

    def reply(request):
        if not request.path.endswith("/responses"):
            return says(text, *calls)(request)
        is_stream = request.json().get("stream")
        return response_stream([text], calls) if is_stream else response(text, calls)

    return reply


def named(name, kind):
    """A module's name is that of its class."""
    return type(name, (kind,), {})


class Agents(Scene):
    ways = ("sync", "async", "streamed", "streamed async")
    has_sessions = False
    own_tools = ("submit", "finish")

    def writes(self, **fields):
        """A reply in the form of DSPy's `ChatAdapter`."""
        parts = [
            f"[[ ## {name} ## ]]\n{value if isinstance(value, str) else json.dumps(value)}"
            for name, value in (fields | {"completed": ""}).items()
        ]
        return responds("\n\n".join(parts))

    def calls(self, tool, arguments):
        if SUBMITS:
            return responds("", (tool, arguments))
        return self.writes(next_thought="So", next_tool_name=tool, next_tool_args=arguments)

    def answers(self, text):
        if SUBMITS:
            return [self.calls("submit", {"answer": text})]
        return [self.calls("finish", {}), self.writes(reasoning="So", answer=text)]

    def agent(self, name, tools):
        agent = named(name, dspy.ReAct)(SIGNATURE, tools)
        agent.set_lm(self.model())
        return agent

    def model(self):
        return dspy.LM(
            f"openai/{MODEL}", api_base=self.url, api_key="x", cache=False, num_retries=0
        )

    def ask(self, way, tools):
        agent = self.agent("forecaster", tools)
        if way == "sync":
            return agent(question=QUESTION).answer
        if way == "async":
            return asyncio.run(agent.acall(question=QUESTION)).answer
        if way == "streamed":
            *_, last = dspy.streamify(agent, async_streaming=False)(question=QUESTION)
            return last.answer

        async def read():
            stream = dspy.streamify(agent, is_async_program=True)(question=QUESTION)
            return [each async for each in stream][-1].answer

        return asyncio.run(read())

    def forecast(self):
        return [self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]

    def managing(self, forward):
        manager = named("manager", dspy.Module)
        manager.forward = lambda _, question: forward(question)
        return self.forecast(), lambda: manager()(question=QUESTION)

    def submodule(self, tools):
        return self.managing(lambda question: self.agent("forecaster", tools)(question=question))

    def batch(self, tools):
        examples = [dspy.Example(question=QUESTION).with_inputs("question")]
        return self.managing(lambda _: self.agent("forecaster", tools).batch(examples, 2))

    def agent_as_tool(self, tools):
        def forecast() -> str:
            """Ask the forecaster."""
            return self.agent("forecaster", tools)(question=QUESTION).answer

        replies = [self.calls("forecast", {}), *self.forecast(), *self.answers(ANSWER)]
        return replies, lambda: self.agent("manager", [forecast])(question=QUESTION)

    teams = {"submodule": submodule, "batch": batch, "agent as a tool": agent_as_tool}  # noqa: RUF012

    def retrieve(self):
        found = [dspy.Example(long_text=text) for text in ("Clear", "Calm")]
        with dspy.context(rm=lambda query, k: found):
            dspy.Retrieve(k=2)(QUESTION)

    def openinference(self):
        DSPyInstrumentor().instrument()
