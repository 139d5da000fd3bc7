"""CPU time that runspan adds through each interface, on small and large inputs.

Run from the repository's root, with every provider SDK, langchain-openai and openai-agents
installed: taskset -c 0 python -m benchmarks.features. Unless a row names a sink, the set-up is
`init()`.
"""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from functools import partial

import httpx2

import runspan
from benchmarks import provider_cases, twins
from benchmarks.model_cases import prose
from tests.support.model_server import chat_completion

HEADERS = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "accept": "*/*", "host": "shop"}
SINKS = {
    "memory": lambda: [runspan.MemoryExporter()],
    "JSONL": lambda: [runspan.JsonlExporter("events.jsonl")],
    "SQLite": lambda: [runspan.SqliteExporter("events.db")],
    "span store": lambda: [runspan.SpanStore()],
}
PAGE = prose(1000, 0) * 160
SENTENCE = prose(12, 0)
ROWS = [{"id": number, "name": f"item {number}"} for number in range(10_000)]
RESULTS = {
    "a sentence": lambda n: f"{n} {SENTENCE}",
    "1 MB of text": lambda n: f"{n} {PAGE}",
    "10,000 rows": lambda n: ROWS,
}


def tool_call(result):
    numbers = itertools.count()
    lookup = runspan.tool(lambda number: RESULTS[result](number))
    return lambda: lookup(next(numbers))


def run_with_carrier():
    def call():
        with runspan.run("support", query="Where is my order?", trace_carrier=HEADERS):
            pass

    return call


def weather(city: str) -> str:
    """Say what the weather is."""
    return "sunny"


def _asks_for_a_tool_then_answers(request):
    answered = json.loads(request.content)["messages"][-1]["role"] == "tool"
    calls = [] if answered else [("weather", {"city": "Oslo"})]
    return httpx2.Response(200, json=chat_completion(tool_calls=calls))


def langchain():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    http = httpx2.Client(transport=httpx2.MockTransport(_asks_for_a_tool_then_answers))
    model = ChatOpenAI(model="gpt-4o-mini", api_key="x", http_client=http)
    return partial(create_agent(model, [weather]).invoke, {"messages": "Weather?"})


def openai_agents():
    import agents
    import openai

    agents.set_trace_processors([])  # it would upload each trace to OpenAI
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(_asks_for_a_tool_then_answers))
    client = openai.AsyncOpenAI(api_key="x", http_client=http)
    model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", client)
    agent = agents.Agent("assistant", model=model, tools=[agents.function_tool(weather)])
    loop = asyncio.new_event_loop()
    return lambda: loop.run_until_complete(agents.Runner.run(agent, "Weather?"))


def row(label, make_call, calls, exporters=lambda: None):
    def switch_on():
        return runspan.init(exporters=exporters()).flush

    result = twins.compare(make_call, switch_on, calls=calls, batches=10)
    print(f"| {label} | {result['bare']:,.0f} | {result['added']:,.0f} |", flush=True)


def time_commands():
    """On the store that the rows above have filled."""
    listed = subprocess.check_output([sys.executable, "-m", "runspan", "ls", "--json", "--all"])
    first, second = (run["run_id"] for run in json.loads(listed)[:2])
    print(f"\n| Command, on {len(json.loads(listed)):,} runs | ms |\n|---|---|")
    for words in ("ls", "show", "diagnose", f"diff {first} {second}", "stats", "demo"):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "runspan", *words.split()], capture_output=True)
        print(f"| `{words.split()[0]}` | {(time.perf_counter() - started) * 1000:,.0f} |")


def main():
    warnings.simplefilter("ignore")
    os.environ["LANGSMITH_TRACING"] = "false"
    print("| Through | Bare, µs | Added, µs |\n|---|---|---|")
    for sink, exporters in SINKS.items():
        row(f"`@tool` to {sink}", partial(tool_call, "a sentence"), 200, exporters)
    for result in list(RESULTS)[1:]:
        row(f"`@tool` returning {result}", partial(tool_call, result), 20)
    row("`run` with a carrier", run_with_carrier, 200)
    for provider, case in itertools.product(provider_cases.PROVIDERS, provider_cases.CASES):
        make_call = partial(provider_cases.make_call, provider, case)
        row(f"{provider}, {case}", make_call, 25 if case == "short" else 4)
    for framework in (langchain, openai_agents):
        row(f"{framework.__name__}: two model calls and a tool", framework, 10)
    time_commands()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
