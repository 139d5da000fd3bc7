import asyncio
from functools import partial
from typing import ClassVar

from agno.agent import Agent
from agno.knowledge import Knowledge
from agno.knowledge.document import Document
from agno.models.openai import OpenAIChat
from agno.team import Team
from agno.vectordb.base import VectorDb
from agno.workflow import Parallel, Step, Workflow

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene

WAYS = ("sync", "async", "streamed", "streamed async")


class Shelf(VectorDb):
    """Agno has no store of its own that needs neither a server nor a model."""

    def exists(self):
        return True

    def search(self, query, limit=5, filters=None):
        return [Document("Oslo is sunny."), Document("Bergen is wet.")]

    async def async_search(self, query, limit=5, filters=None):
        return self.search(query)


Shelf.__abstractmethods__ = frozenset()


def outcome(way, runner, **options):
    """The output of a run, or its events."""

    async def run_async():
        if "streamed" in way:
            return [event async for event in runner.arun(QUESTION, stream=True, **options)]
        return await runner.arun(QUESTION, **options)

    if "async" in way:
        return asyncio.run(run_async())
    if "streamed" in way:
        return list(runner.run(QUESTION, stream=True, **options))
    return runner.run(QUESTION, **options)


class Agents(Scene):
    ways: ClassVar = WAYS

    def model(self, **options):
        return OpenAIChat(MODEL, base_url=self.url, api_key="x", max_retries=0, **options)

    def agent(self, name, tools, **options):
        options = {"model": self.model(), "instructions": INSTRUCTIONS} | options
        return Agent(name=name, tools=tools, **options)

    def ask(self, way, tools):
        found = outcome(way, self.agent("forecaster", tools), session_id=SESSION)
        if "streamed" not in way:
            return found.content
        return "".join(event.content or "" for event in found if event.event == "RunContent")

    def forecast(self):
        return [self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]

    def team(self, tools, way):
        team = Team([self.agent("forecaster", tools)], name="manager", model=self.model())
        handover = self.calls(
            "delegate_task_to_member", {"member_id": "forecaster", "task": QUESTION}
        )
        return [handover, *self.forecast()], lambda: outcome(way, team)

    def workflow(self, tools, way, arrange=lambda step: step):
        step = Step(name="forecast", agent=self.agent("forecaster", tools))
        return self.forecast(), lambda: outcome(
            way, Workflow(name="manager", steps=[arrange(step)])
        )

    teams: ClassVar = {}
    for way in WAYS:
        teams[f"team, {way}"] = partial(team, way=way)
        teams[f"workflow, {way}"] = partial(workflow, way=way)
        teams[f"parallel steps, {way}"] = partial(workflow, way=way, arrange=Parallel)

    def whole_result(self):
        return self.agent("keeper", []).run(QUESTION)

    def retrieve(self):
        Knowledge(vector_db=Shelf()).search(QUESTION)

    def openinference(self):
        """Agno's own tracing is this instrumentor too."""
        from openinference.instrumentation.agno import AgnoInstrumentor

        AgnoInstrumentor().instrument()
