import asyncio
import os
import tempfile

os.environ["CREWAI_STORAGE_DIR"] = tempfile.mkdtemp()  # each crew saves its tasks' outputs there

from crewai import LLM, Agent, Crew, Flow, Knowledge, Process, Task
from crewai.events import crewai_event_bus
from crewai.flow import listen, start
from crewai.knowledge.storage.base_knowledge_storage import BaseKnowledgeStorage
from crewai.tools import tool
from openinference.instrumentation.crewai import CrewAIInstrumentor

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, Scene

# A forked test has none of the bus's threads, and would wait for them.
os.register_at_fork(
    before=crewai_event_bus.flush,
    after_in_child=lambda: setattr(crewai_event_bus, "_executor_initialized", False),
)


class Shelf(BaseKnowledgeStorage):
    def search(self, query, **_):
        return [{"id": text, "content": text, "score": 1} for text in ("Clear", "Calm")]

    async def asearch(self, query, **_):
        return self.search(query)

    def save(self, *_): ...

    asave = reset = areset = save


class Agents(Scene):
    ways = ("sync", "async", "crew", "crew async", "streamed", "streamed async")
    has_sessions = False  # only a flow has one

    def agent(self, role, tools=(), **options):
        llm = LLM(model=f"openai/{MODEL}", base_url=self.url, api_key="x", max_retries=0)
        tools = [tool(each) for each in tools]
        return Agent(
            role=role, goal="Help", backstory=INSTRUCTIONS, llm=llm, tools=tools, **options
        )

    def task(self, agent, **options):
        return Task(description=QUESTION, expected_output="A line", agent=agent, **options)

    def crew(self, name, agent, **options):
        return Crew(name=name, agents=[agent], tasks=[self.task(agent)], **options)

    def ask(self, way, tools):
        agent = self.agent("forecaster", tools)
        if way == "sync":
            return agent.kickoff(QUESTION).raw
        if way == "async":
            return asyncio.run(agent.akickoff(QUESTION)).raw
        crew = self.crew("forecaster", agent, stream="streamed" in way)
        if way == "crew":
            return crew.kickoff().raw
        if way == "crew async":
            return asyncio.run(crew.akickoff()).raw
        if way == "streamed":
            list(stream := crew.kickoff())
            return stream.result.raw

        async def read():
            async for _ in (stream := await crew.akickoff()):
                pass
            return stream.result.raw

        return asyncio.run(read())

    def forecast(self):
        return [self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]

    def delegating(self):
        work = {"task": QUESTION, "context": "None", "coworker": "forecaster"}
        return [self.calls("delegate_work_to_coworker", work), *self.forecast()]

    def sequential(self, tools):
        return self.forecast(), self.crew("manager", self.agent("forecaster", tools)).kickoff

    def task_in_a_thread(self, tools):
        agent = self.agent("forecaster", tools, max_execution_time=60)
        task = self.task(agent, async_execution=True)
        return self.forecast(), Crew(name="manager", agents=[agent], tasks=[task]).kickoff

    def hierarchical(self, tools):
        options = {"process": Process.hierarchical, "manager_agent": self.agent("chief")}
        agents, tasks = [self.agent("forecaster", tools)], [self.task(None)]
        return self.delegating(), Crew(
            name="manager", agents=agents, tasks=tasks, **options
        ).kickoff

    def delegation(self, tools):
        agents = [self.agent("chief", allow_delegation=True), self.agent("forecaster", tools)]
        crew = Crew(name="manager", agents=agents, tasks=[self.task(agents[0])])
        return self.delegating(), crew.kickoff

    def flow(self, tools):
        agent = self.agent("forecaster", tools)

        class Forecast(Flow):
            @start()
            def ask(self):
                return QUESTION

            @listen(ask)
            def answer(self, question):
                return agent.kickoff(question).raw

        return self.forecast(), Forecast(name="manager").kickoff

    teams = {  # noqa: RUF012
        "sequential": sequential,
        "task in a thread": task_in_a_thread,
        "hierarchical": hierarchical,
        "delegation": delegation,
        "flow": flow,
    }

    def whole_result(self):
        return self.crew("crew", self.agent("keeper")).kickoff().tasks_output[0]

    def retrieve(self):
        Knowledge(collection_name="notes", sources=[], storage=Shelf()).query([QUESTION])

    def openinference(self):
        CrewAIInstrumentor().instrument()
