from typing import ClassVar

from smolagents import CodeAgent, LogLevel, OpenAIModel, ToolCallingAgent, tool

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, Scene
from tests.support.agent_scene import calls, says


def writes(code):
    return says(f"Thought: I will do that.\n<code>\n{code}\n</code>")


class Agents(Scene):
    ways: ClassVar = ("sync", "streamed", "code", "streamed code")
    has_sessions = False
    own_tools: ClassVar = ("final_answer",)

    def calls(self, tool, arguments):
        """A `CodeAgent` is offered no tools, and calls them in the code that it writes."""
        code = writes(f"{tool}(**{arguments!r})")
        return lambda request: (calls(tool, arguments) if "tools" in request.json() else code)(
            request
        )

    def answers(self, text):
        return [self.calls("final_answer", {"answer": text})]

    def model(self):
        return OpenAIModel(MODEL, self.url, "x", client_kwargs={"max_retries": 0})

    def agent(self, name, tools, kind=ToolCallingAgent, **options):
        return kind(
            [tool(each) for each in tools],
            options.pop("model", None) or self.model(),
            instructions=INSTRUCTIONS,
            name=name,
            description="Knows the weather.",
            verbosity_level=LogLevel.OFF,
            **options,
        )

    def ask(self, way, tools):
        kind = CodeAgent if "code" in way else ToolCallingAgent
        agent = self.agent("forecaster", tools, kind, stream_outputs="streamed" in way)
        if "streamed" not in way:
            return agent.run(QUESTION)
        *_, last = agent.run(QUESTION, stream=True)
        return last.output

    def managed(self, tools, kind=ToolCallingAgent):
        manager = self.agent("manager", [], kind, managed_agents=[self.agent("forecaster", tools)])
        replies = [
            self.calls("forecaster", {"task": QUESTION}),
            self.calls("weather", {"city": "Oslo"}),
        ]
        return replies + self.answers(ANSWER), lambda: manager.run(QUESTION)

    teams: ClassVar = {
        "managed agent": managed,
        "managed from code": lambda scene, tools: scene.managed(tools, CodeAgent),
    }

    def whole_result(self):
        return self.agent("keeper", []).run(QUESTION, return_full_result=True)

    def openinference(self):
        from openinference.instrumentation.smolagents import SmolagentsInstrumentor

        SmolagentsInstrumentor().instrument()
