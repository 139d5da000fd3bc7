"""What one process can record and deliver: spans a second, and bytes a span.

Run from the repository's root: python -m benchmarks.throughput [RUNS]

Each run is five spans: itself, two model calls and two tool calls. Model calls are emitted events,
so the figures leave out the client's own time. Sizes come from real `openai` calls.
"""

import gzip
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

import runspan
from tests.support.model_server import ModelServer, chat_completion
from tests.support.otlp_receiver import OtlpReceiver

SPANS_IN_A_RUN = 5
RUNS_FOR_SIZES = 400
SETUPS = {
    "Span store": None,
    "OTLP/HTTP": {},
    "OTLP/HTTP, metrics off": {"OTEL_METRICS_EXPORTER": "none"},
    "OTLP/HTTP, 10% sampled": {
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.1",
    },
}


@runspan.tool
def find_order(customer, number):
    return {"order": number, "status": "shipped", "note": f"Left with a neighbour of {customer}."}


def work(runs, call_model):
    for number in range(runs):
        with runspan.run("support", query=f"Where is my order {number}?") as run:
            for _ in range(2):
                call_model(run)
                find_order(f"customer {number}", number)


def emit_call(run):
    usage = {"prompt_tokens": 900, "completion_tokens": 80}
    run.record("llm_call", model="gpt-4o-mini", provider="openai", latency_ms=800, usage=usage)


def measure_rate(runs):
    """In a process of its own. The time runs until the last span has been delivered."""
    tracer = runspan.init(instrument=False)
    work(100, emit_call)
    assert tracer.flush(60)
    started, cpu_started = time.perf_counter(), time.process_time()
    work(runs, emit_call)
    assert tracer.flush(600), tracer.summary()["dropped"]
    spans = runs * SPANS_IN_A_RUN
    cpu_us = (time.process_time() - cpu_started) / spans * 1e6
    print(f"{spans / (time.perf_counter() - started):,.0f} | {cpu_us:.0f}")


def print_rates(runs):
    print("| Destination | Spans a second | CPU µs a span |\n|---|---|---|")
    for label, variables in SETUPS.items():
        with OtlpReceiver() as receiver, tempfile.TemporaryDirectory() as folder:
            env = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
            if variables is not None:
                env |= variables | {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
            program = f"from benchmarks.throughput import measure_rate; measure_rate({runs})"
            command = [sys.executable, "-c", program]
            figures = subprocess.check_output(command, env=env, cwd=folder, text=True)
        print(f"| {label} | {figures.strip()} |")


def print_sizes():
    with (
        OtlpReceiver() as receiver,
        ModelServer() as model,
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
    ):
        model.replies(lambda _: chat_completion() | {"id": f"chatcmpl-{os.urandom(15).hex()}"})
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
        store = runspan.SpanStore()
        tracer = runspan.init(exporters=[runspan.OTelExporter(), store])
        create = model.openai().chat.completions.create
        work(RUNS_FOR_SIZES, lambda _: create(model="gpt-4o-mini", messages=[]))
        tracer.close()
        with closing(sqlite3.connect(store.path)) as connection:
            size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            (stored,) = connection.execute(size).fetchone()

    spans = RUNS_FOR_SIZES * SPANS_IN_A_RUN
    assert len(receiver.spans) == spans
    bodies = [body for path, body in receiver.bodies if path.endswith("/traces")]
    metrics = [body for path, body in receiver.bodies if path.endswith("/metrics")]
    print("| Form | Bytes |\n|---|---|")
    print(f"| A span on the wire | {sum(map(len, bodies)) / spans:.0f} |")
    print(f"| The same with gzip | {sum(len(gzip.compress(b)) for b in bodies) / spans:.0f} |")
    print(f"| A span in the store | {stored / spans:.0f} |")
    print(f"| One export of metrics: one agent, model and tool | {len(metrics[-1]):,} |")


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[variable]
    print_rates(int(sys.argv[1]) if sys.argv[1:] else 10_000)
    print()
    print_sizes()
