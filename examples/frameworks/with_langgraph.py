"""A LangGraph agent under a budget. Then run `runspan show`."""

import os

from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import runspan

os.environ["LANGSMITH_TRACING_V2"] = "false"  # it outranks the other variables that turn uploads on
runspan.init()


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


model = ChatOpenAI(model="gpt-6-luna", use_responses_api=True).bind_tools([weather])


def think(state):
    return {"messages": [model.invoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(think).add_node(ToolNode([weather]))
graph.set_entry_point("think").add_conditional_edges("think", tools_condition)
agent = graph.add_edge("tools", "think").compile(name="forecaster")

with runspan.run("request", limits=runspan.RunLimits(max_cost_usd=0.01)) as run:
    state = agent.invoke({"messages": [("user", "What is the weather in Oslo?")]})
print(state["messages"][-1].text)
print(f"{run.usage.total_tokens} tokens, ${run.cost_usd:.6f}")
