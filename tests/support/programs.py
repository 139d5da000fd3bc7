"""Runs a user's program in a process of its own, and reads back what it left."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

EVERY_SINK = """
    import os, sys, time, runspan
    tracer = runspan.init(exporters=[
        runspan.JsonlExporter("events.jsonl"), runspan.SqliteExporter("events.db"),
        runspan.SpanStore(), runspan.OTelExporter(),
    ])
"""
OWN_PROVIDER = """
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider, export
    provider = TracerProvider()
    provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
"""


@contextmanager
def started(*arguments, variables=None):
    """A Python process in the current folder. It and its children end with the block."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | (variables or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None or sys.exception():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def write(*parts, name="program.py"):
    Path(name).write_text("\n".join(map(textwrap.dedent, parts)))
    return name


def run(*parts, variables=None, status=0, timeout=90):
    with started(write(*parts), variables=variables) as process:
        out, errors = process.communicate(timeout=timeout)
    assert process.returncode == status, f"status {process.returncode}: {errors}"
    return subprocess.CompletedProcess(process.args, status, out, errors)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def query(path, statement):
    """The first column of each row."""
    with closing(sqlite3.connect(path, timeout=10)) as connection:
        return [row[0] for row in connection.execute(statement)]


def stored_names(path=".runspan/spans.db"):
    return query(path, "SELECT name FROM spans ORDER BY id")


def jsonl_events(path="events.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sqlite_events(path="events.db"):
    return [json.loads(row) for row in query(path, "SELECT event FROM traces ORDER BY rowid")]


def types(events):
    return [event["type"] for event in events]


def emit(tracer, *kinds, **fields):
    for kind in kinds:
        tracer.emit({"type": kind, **fields})
