"""Every PromQL query of the dashboard, answered by Prometheus from metrics that runspan sent."""

import json
import os
import subprocess
import sys

import pytest

from tests.e2e import servers
from tests.support.model_server import ModelServer, chat_stream

PANELS = json.loads((servers.CONFIG_DIR / "grafana/runspan.json").read_text())
QUERIES = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for panel in PANELS["panels"]
    if panel["datasource"]["uid"] == "prometheus"
}

# Two processes do this work. The clock is the program's own, so that each duration is known.
WORK = """
import contextlib, os, sys, time
import openai, runspan

now = time.time_ns()
time.time_ns = lambda: now

def wait(seconds):
    global now
    now += round(seconds * 1e9)

@runspan.tool
def search(fails):
    wait(0.05)
    if fails:
        raise TimeoutError

rates = {"input_per_million": 1000, "output_per_million": 10000}
runspan.init(service_name="shop", prices={"small": rates})
client = openai.OpenAI()
os.fork()
for fails in (False, False, False, True):
    with contextlib.suppress(TimeoutError), runspan.run("support"):
        stream = client.chat.completions.create(model="small", messages=[], stream=True)
        wait(0.1)
        next(stream), next(stream)
        wait(0.2)
        list(stream)
        search(fails)
with runspan.run("billing") as run:
    wait(5)
    usage = {"prompt_tokens": 1000, "completion_tokens": 500}
    run.record("llm_call", model="large", latency_ms=2000, usage=usage, cost_usd=1.5)
    run.record("llm_call", model="large", latency_ms=2000, status="error", error_type="Overloaded")
with contextlib.suppress(ChildProcessError):
    os.wait()
"""


def inside(low, high, share):
    """Prometheus takes values to be spread evenly over their bucket."""
    return low + (high - low) * share


# Each process: four support runs of 0.35 s with one call of 0.3 s, 100 + 20 tokens and $0.30,
# and one billing run of 5 s with two calls of 2 s, one of which has 1,000 + 500 tokens and $1.50.
EXPECTED = {
    "Runs": [{"": 10}],
    "Error rate": [{"": 0.2}],
    "Run latency, p95": [{"": inside(3.2, 6.4, 0.75)}],
    "Time to first chunk, p95": [{"": inside(0.08, 0.16, 0.95)}],
    "Tokens": [{"": 3960}],
    "Cost": [{"": 5.4}],
    "Runs by agent": [{"support": 8, "billing": 2}],
    "Error rate by agent": [{"support": 0.25, "billing": 0}],
    "Run latency by agent": [
        {"support": inside(0.2, 0.4, q), "billing": inside(3.2, 6.4, q)} for q in (0.5, 0.95)
    ],
    "Model latency": [
        {"small": inside(0.16, 0.32, q), "large": inside(1.28, 2.56, q)} for q in (0.5, 0.95)
    ],
    "Time to first chunk by model": [{"small": inside(0.08, 0.16, q)} for q in (0.5, 0.95)],
    "Model failures": [{"Overloaded large": 2}],
    "Tokens by model": [
        {"small input": 800, "small output": 160, "large input": 2000, "large output": 1000}
    ],
    "Cost by model": [{"small": 2.4, "large": 3}],
    "Tool latency, p95": [{"search": inside(0.04, 0.08, 0.95)}],
    "Tokens by agent": [
        {"support input": 800, "support output": 160, "billing input": 2000, "billing output": 1000}
    ],
    "Cost by agent": [{"support": 2.4, "billing": 3}],
    "Tool failures": [{"TimeoutError search": 2}],
}


@pytest.fixture(scope="module", params=["http/protobuf", "grpc"])
def prometheus(request):
    with (
        servers.collector() as collector,
        servers.prometheus(collector) as prometheus,
        ModelServer() as model,
    ):
        model.replies(chat_stream(model="small"))
        endpoint = collector.otlp_grpc if request.param == "grpc" else collector.otlp_http
        env = os.environ | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": request.param,
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OPENAI_API_KEY": "x",
        }
        subprocess.run([sys.executable, "-c", WORK], env=env, check=True, timeout=120)
        both = 'count(gen_ai_invoke_agent_duration_seconds_count{gen_ai_agent_name="billing"}) == 2'
        servers.wait_for(lambda: prometheus.query(both), "both processes to be scraped")
        yield prometheus


def ask(prometheus, query, **chosen):
    values = {"service": ".*", "agent": ".*", "__range": "10m", "__interval": "10m"} | chosen
    for variable, value in values.items():
        query = query.replace(f"${variable}", value)
    return {" ".join(labels.values()): value for labels, value in prometheus.query(query)}


@pytest.mark.parametrize("title", QUERIES)
def test_panel_shows_the_expected_figures(prometheus, title):
    answers = [ask(prometheus, query) for query in QUERIES[title]]
    assert answers == [pytest.approx(expected) for expected in EXPECTED[title]]


def test_the_variables_narrow_the_panels(prometheus):
    (cost,) = QUERIES["Cost"]
    assert ask(prometheus, cost, service="shop", agent="billing") == {"": 3}
    assert ask(prometheus, cost, service="another") == {}


def test_the_variables_offer_each_service_and_agent(prometheus):
    offered = {}
    for variable in PANELS["templating"]["list"]:
        series, label = variable["query"].removeprefix("label_values(")[:-1].rsplit(", ", 1)
        offered[variable["name"]] = {labels[label] for labels, _ in prometheus.query(series)}
    assert offered == {"service": {"shop"}, "agent": {"support", "billing"}}


def test_work_from_before_the_time_range_is_left_out(prometheus):
    (runs,) = QUERIES["Runs"]
    servers.wait_for(lambda: ask(prometheus, runs, __range="7s") == {"": 0}, "the range to pass")
