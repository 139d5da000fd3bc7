"""A LangChain agent with a retriever. Then run `runspan show`."""

import os

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import create_retriever_tool
from langchain_openai import ChatOpenAI

import runspan

os.environ["LANGSMITH_TRACING_V2"] = "false"  # it outranks the other variables that turn uploads on
runspan.init()


class Forecasts(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("Sunny in Oslo"), Document("Rain in Bergen")]


search = create_retriever_tool(Forecasts(), "forecasts", "Search today's forecasts.")
model = ChatOpenAI(model="gpt-6-luna", use_responses_api=True)
agent = create_agent(model, [search], name="forecaster")
state = agent.invoke({"messages": [("user", "What is the weather in Oslo?")]})
print(state["messages"][-1].text)
