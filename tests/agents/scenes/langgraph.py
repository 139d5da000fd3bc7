from typing import ClassVar

from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from tests.agents.scene import ANSWER, INSTRUCTIONS
from tests.agents.scenes import langchain
from tests.agents.scenes.langchain import STATE
from tests.support.provider_replies import response


class Agents(langchain.Agents):
    """Graphs that are built node by node, and asked as LangChain's agents are."""

    def agent(self, name, tools):
        model = self.model().bind_tools(tools)

        def think(state):
            return {"messages": [model.invoke([("system", INSTRUCTIONS), *state["messages"]])]}

        graph = StateGraph(MessagesState).add_node(think).add_node(ToolNode(tools))
        graph.set_entry_point("think").add_conditional_edges("think", tools_condition)
        return graph.add_edge("tools", "think").compile(name=name)

    def for_example(self):
        return [response(calls=[("weather", {"city": "Oslo"})]), response(ANSWER, id="resp_2")]

    def subgraph(self, tools):
        graph = StateGraph(MessagesState).add_node(self.agent("forecaster", tools))
        manager = graph.set_entry_point("forecaster").compile(name="manager")
        return self.forecast(), lambda: manager.invoke(STATE)

    def functional(self, tools):
        @task
        def forecast(state):
            return self.agent("forecaster", tools).invoke(state)

        @entrypoint()
        def manager(state):
            return forecast(state).result()

        return self.forecast(), lambda: manager.invoke(STATE, {"run_name": "manager"})

    teams: ClassVar = {
        "agent as a tool": langchain.Agents.agent_as_tool,
        "subgraph": subgraph,
        "functional": functional,
    }
    retrieve = None
