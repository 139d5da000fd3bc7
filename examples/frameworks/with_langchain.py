"""A LangChain chain with a retriever. Then run `runspan show`."""

import os

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI

import runspan

os.environ["LANGSMITH_TRACING_V2"] = "false"  # it outranks the other variables that turn uploads on
runspan.init()


class Forecasts(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("Sunny in Oslo"), Document("Rain in Bergen")]


chain = (
    {"notes": Forecasts(), "question": RunnablePassthrough()}
    | ChatPromptTemplate.from_template("Notes: {notes}\n\n{question}")
    | ChatOpenAI(model="gpt-6-luna")
    | StrOutputParser()
)
print(chain.invoke("What is the weather in Oslo?", {"run_name": "forecaster"}))
