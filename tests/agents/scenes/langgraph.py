import asyncio

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene

STATE = {"messages": [("user", QUESTION)]}
THREAD = {"configurable": {"thread_id": SESSION}}


class Agents(Scene):
    def agent(self, name, tools):
        model = ChatOpenAI(model=MODEL, base_url=self.url, api_key="x", max_retries=0)
        return create_agent(model, tools, system_prompt=INSTRUCTIONS, name=name)

    def ask(self, way, tools):
        agent = self.agent("forecaster", tools)
        if way == "streamed":
            *_, state = agent.stream(STATE, THREAD, stream_mode="values")
        elif way == "async":
            state = asyncio.run(agent.ainvoke(STATE, THREAD))
        else:
            state = agent.invoke(STATE, THREAD)
        return state["messages"][-1].text

    def agent_as_tool(self, tools):
        def forecast() -> str:
            """Ask the forecaster."""
            return self.agent("forecaster", tools).invoke(STATE)["messages"][-1].text

        replies = [self.calls("forecast", {}), self.calls("weather", {"city": "Oslo"})]
        return replies + self.answers(ANSWER), lambda: self.agent("manager", [forecast]).invoke(
            STATE
        )

    teams = {"agent as a tool": agent_as_tool}  # noqa: RUF012
