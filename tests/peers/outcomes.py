"""Runs the application against loopback servers, and gathers what it left behind."""

import gzip
import json
import os
import re
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from google.protobuf.json_format import MessageToDict

from tests.support import programs
from tests.support.loopback import respond
from tests.support.model_server import ModelServer, chat_completion, chat_stream
from tests.support.otlp_receiver import OtlpReceiver, attributes_of
from tests.support.provider_replies import converse

REPLY = "Towards the estuary."
ROOT = Path(__file__).parents[2]
SPENDING = re.compile(r"usage|token_count|cost")
"""Matches the name of an attribute that holds usage or cost, in any peer's spelling."""
_USAGE_SPELLINGS = [
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ("gen_ai.usage.total_tokens",),
    ("llm.token_count.prompt", "llm.token_count.completion"),
    ("llm.token_count.total",),
    ("llm.usage.total_tokens",),
]


class Span(NamedTuple):
    scope: str
    name: str
    trace_id: str
    span_id: str
    parent_id: str
    start_ns: int
    failed: bool
    attributes: dict

    @property
    def is_ours(self):
        return self.scope == "runspan"

    @property
    def is_genai(self):
        return any(key.startswith(("gen_ai.", "openinference.")) for key in self.attributes)

    @property
    def tokens(self):
        """What a backend that knows every spelling counts for this span."""
        details = json.loads(self.attributes.get("langfuse.observation.usage_details", "{}"))
        figures = [sum(self.attributes.get(key, 0) for key in keys) for keys in _USAGE_SPELLINGS]
        return max(*figures, details.get("total_tokens", 0))


@dataclass
class Outcome:
    """One `work` step. The fields from `requests` on cover the whole process."""

    report: dict
    spans: list[Span]
    """Those that reached the OTLP endpoint or, for Langfuse, its own."""
    sentry_spans: list[Span]
    requests: list[tuple[str, bytes]]
    otlp_json: str
    complaints: set[str]
    folder: Path

    @property
    def peer_spans(self):
        """A call that the limit refused has no counterpart without runspan, and is left out."""
        spans = self.spans + self.sentry_spans
        return [span for span in spans if not span.is_ours and not span.failed]

    def span(self, name):
        (found,) = [span for span in self.spans + self.sentry_spans if span.name == name]
        return found

    def in_trace_of(self, name):
        return [span for span in self.peer_spans if span.trace_id == self.span(name).trace_id]


def names(spans):
    return Counter(span.name for span in spans)


class Backend(OtlpReceiver):
    """Takes OTLP, at Langfuse's path too, and Sentry's envelopes."""

    def handle(self, handler, body):
        zipped = handler.headers.get("content-encoding") == "gzip"
        self.bodies.append((handler.path, gzip.decompress(body) if zipped else body))
        respond(handler, 200, b"", {"content-type": "application/x-protobuf"})

    def otlp_spans(self):
        for scope in [scope for group in self.resource_spans for scope in group.scope_spans]:
            for span in scope.spans:
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                rest = span.start_time_unix_nano, span.status.code == 2, attributes_of(span)
                yield Span(scope.scope.name, span.name, *ids, *rest)

    def sentry_spans(self):
        envelopes = [body for path, body in self.bodies if path.endswith("/envelope/")]
        items = [json.loads(line) for body in envelopes for line in body.splitlines()]
        for span in [span for item in items for span in item.get("items", ()) if "name" in span]:
            ids = span["trace_id"], span["span_id"], span.get("parent_span_id", "")
            attributes = {key: typed["value"] for key, typed in span["attributes"].items()}
            rest = int(span["start_timestamp"] * 1e9), span["status"] == "error", attributes
            yield Span("sentry", re.sub(r"127.0.0.1:\d+", "host", span["name"]), *ids, *rest)


def _reply(request, number):
    if request.path.endswith("/converse"):
        return converse(REPLY)
    if not request.body:
        return {"page": request.path}
    own_id = f"chatcmpl-{number}"
    if not request.json().get("stream"):
        return chat_completion(REPLY) | {"id": own_id}
    stream = chat_stream([REPLY, " Probably."])
    return stream._replace(body=[c.replace(b"chatcmpl-1", own_id.encode()) for c in stream.body])


def run_application(peer, steps):
    """Runs it in the current folder, and returns an `Outcome` for each `work` step."""
    with ModelServer() as model, Backend() as backend:
        model.replies(lambda request: _reply(request, len(model.requests)))
        command = ["-m", "tests.peers.application", model.url, peer, *steps]
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(ROOT)])),
            "OTEL_EXPORTER_OTLP_ENDPOINT": backend.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        }
        if peer == "opentelemetry-instrument":
            command = [Path(sys.executable).with_name(peer), sys.executable, *command]
            variables["OTEL_PYTHON_LOG_CORRELATION"] = "true"
            variables["OTEL_PYTHON_LOG_FORMAT"] = "%(message)s"
            variables["OTEL_PYTHON_LOG_LEVEL"] = "warning"
            if "runspan-by-entry-point" not in steps:
                variables["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = "runspan"
        with programs.started(*command, variables=variables) as process:
            out, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors

    def during(report, spans):
        start_ns, end_ns = report["period"]
        return [span for span in spans if start_ns <= span.start_ns <= end_ns]

    whole = {
        "requests": [(request.path, request.body) for request in model.requests],
        "otlp_json": json.dumps(
            {"resourceSpans": list(map(MessageToDict, backend.resource_spans))}
        ),
        "complaints": set(re.sub(r"0x\w+|\d+", "N", errors).splitlines()),
        "folder": Path.cwd(),
    }
    return [
        Outcome(r, during(r, backend.otlp_spans()), during(r, backend.sentry_spans()), **whole)
        for r in map(json.loads, out.splitlines())
    ]
