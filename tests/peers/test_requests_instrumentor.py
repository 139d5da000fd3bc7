"""OpenTelemetry's instrumentor of requests wraps the same method as runspan, and without wrapt."""

import pytest
import requests
from opentelemetry.instrumentation.requests import RequestsInstrumentor

import runspan
from tests.support.forms import GPT


@pytest.mark.parametrize("is_first", [False, True])
def test_it_removes_only_itself(model_server, backend, is_first):
    if is_first:
        RequestsInstrumentor().instrument()
    tracer = runspan.init(exporters=[runspan.MemoryExporter()])
    if not is_first:
        RequestsInstrumentor().instrument()
    for _ in range(2):
        requests.post(f"{model_server.url}/v1/chat/completions", json=GPT)
        RequestsInstrumentor().uninstrument()
    assert (len(backend.spans), len(tracer.events)) == (1, 2)
