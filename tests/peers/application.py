"""A small service: `python -m tests.peers.application URL PEER STEP...` takes the steps in order.

`main` lists the steps. Each `work` prints one line of JSON. Standard error gets
what runspan and OpenTelemetry log at WARNING or above.
"""

import asyncio
import json
import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from opentelemetry import trace

from tests.peers.setups import PEERS
from tests.support import provider_clients

PROMPT = "Which way does the heron fly?"


class Application:
    """What the service does, whoever traces it. A peer may replace `traced` and the model calls."""

    model, prompt = "gpt-4o-mini", PROMPT

    def __init__(self, url):
        self.url = url
        self.traced = trace.get_tracer("application").start_as_current_span
        self.wait = asyncio.new_event_loop().run_until_complete
        self.question = {"model": self.model, "messages": [{"role": "user", "content": PROMPT}]}

    @cached_property
    def client(self):
        return provider_clients.stainless("OpenAI", self.url)

    @cached_property
    def async_client(self):
        return provider_clients.stainless("OpenAI", self.url, asynchronous=True)

    def ask(self):
        return described(self.client.chat.completions.create(**self.question))

    async def ask_async(self):
        return described(await self.async_client.chat.completions.create(**self.question))

    def stream(self):
        options = {"stream": True, "stream_options": {"include_usage": True}}
        with self.client.chat.completions.create(**self.question, **options) as chunks:
            return [chunks.__class__.__name__, *map(described, chunks)]

    def converse(self):
        messages = [{"role": "user", "content": [{"text": PROMPT}]}]
        client = provider_clients.bedrock(self.url)
        reply = client.converse(modelId="amazon.nova-micro-v1:0", messages=messages)
        return reply["output"], reply["usage"]

    def query(self):
        import sqlalchemy

        with sqlalchemy.create_engine("sqlite:///:memory:").connect() as connection:
            return connection.scalar(sqlalchemy.text("SELECT 6 * 7"))

    def fetch(self):
        import httpx
        import requests

        return httpx.get(f"{self.url}/a", verify=False).text, requests.get(f"{self.url}/b").text

    def delegate(self, job):
        done = []
        thread = threading.Thread(target=lambda: done.append(self.traced("thread job")(job)()))
        thread.start()
        thread.join()
        with ThreadPoolExecutor() as pool:
            return [*done, pool.submit(self.traced("pool job")(job)).result()]


def described(reply):
    return [type(reply).__name__, reply.to_dict()]


class Untraced:
    """The service's use of runspan, left out."""

    def tool(self, function):
        return function

    def run(self, name, function):
        return function()

    def loop(self, ask):
        return [ask() for _ in range(2)]  # as many as the limit lets through

    def report(self):
        return {}


class Traced:
    """The service's use of runspan, and what runspan tells it."""

    def __init__(self, tracer):
        import runspan

        self.runspan, self.tool, self.tracer = runspan, runspan.tool, tracer
        self.runs, self.refusal = {}, None

    def run(self, name, function, **options):
        with self.runspan.run(name, **options) as self.runs[name]:
            return function()

    def loop(self, ask):
        replies, limits = [], self.runspan.RunLimits(max_llm_calls=2)
        try:
            self.run("loop", lambda: replies.extend(ask() for _ in range(5)), limits=limits)
        except self.runspan.RunStopped as refusal:
            self.refusal = type(refusal).__name__
        return replies

    def report(self):
        runs = {
            name: {
                "id": run.run_id,
                "trace_id": run.otel_trace_id,
                "tokens": run.usage.total_tokens,
                "cost": run.cost_usd,
                "partial": run.cost_partial,
                "spans": [span.name for span in run.spans],
            }
            for name, run in self.runs.items()
        }
        return {"runs": runs, "refusal": self.refusal, "events": self.tracer.events}


def work(app, tracing):
    """Seven model calls: four in the run `answer`, two in the run `loop`, and one outside both."""
    start_ns = time.time_ns()
    logged = []
    log = logging.getLogger("application")
    log.filters = [logged.append]

    @tracing.tool
    def look_up():
        return app.query()

    @tracing.tool
    def job():
        return "done"

    def answer():
        log.warning("answering")
        replies = [app.ask(), app.stream(), app.wait(app.ask_async()), app.converse()]
        return [*replies, look_up(), app.fetch(), app.delegate(job)]

    @app.traced("request")
    def request():
        return [tracing.run("answer", answer), tracing.loop(app.ask)]

    @app.traced("chores")
    def chores():
        return [app.ask(), app.query(), app.fetch()]

    report = {
        "results": [request(), chores()],
        "logged_trace_id": getattr(logged[0], "otelTraceID", None),
        "has_provider": not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider),
        "period": [start_ns, time.time_ns()],
    }
    print(json.dumps(report | tracing.report()))


def set_provider():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider()
    provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def stay_on_loopback(event, arguments):
    """Stops a later release of a peer from calling home."""
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"{arguments[0]} is not on loopback")


def leave_out_adapter(name):
    """Makes it a framework that runspan knows only by its spans. tests/agents has it adapted."""
    from runspan.instrumentation import registry

    registry.INTEGRATIONS = [
        each for each in registry.INTEGRATIONS if not each.name.startswith(name)
    ]


def main(url, peer, *steps):
    sys.addaudithook(stay_on_loopback)
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.addFilter(lambda record: record.name.startswith(("runspan", "opentelemetry")))
    logging.root.addHandler(handler)

    app, tracer, undo = Application(url), None, None
    for step in steps:
        if "runspan" in step:
            import runspan

            leave_out_adapter("pydantic-ai")
        match step:
            case "provider":
                set_provider()
            case "peer":
                undo = PEERS[peer].set_up(app)
            case "undo-peer":
                undo()
            case "runspan":
                tracer = runspan.init()
            case "runspan-with-store":
                sinks = [runspan.MemoryExporter(), runspan.SpanStore(), runspan.OTelExporter()]
                tracer = runspan.init(exporters=sinks)
            case "runspan-with-content":
                tracer = runspan.init(capture_content=True)
            case "runspan-by-entry-point":
                from runspan.recording.context import default_tracer as tracer
            case "undo-runspan":
                runspan.uninstrument()
            case "work":
                work(app, Untraced() if tracer is None else Traced(tracer))
            case _:
                raise ValueError(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
