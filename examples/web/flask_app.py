"""A run for each Flask request.

OTEL_SERVICE_NAME=support flask --app flask_app run --port 8000

TRACE_REQUESTS=1 adds a span for the request itself; it needs opentelemetry-instrumentation-flask.
"""

import os

import assistant
from flask import Flask, request
from log_ids import log_with_ids

import runspan

runspan.init()
log_with_ids()
app = Flask(__name__)

if os.environ.get("TRACE_REQUESTS"):
    from opentelemetry.instrumentation.flask import FlaskInstrumentor
    from tracer_provider import export_over_otlp

    export_over_otlp()
    FlaskInstrumentor().instrument_app(app)


@app.post("/ask")
def ask():
    question = request.json["question"]
    with runspan.run("support", query=question, trace_carrier=request.headers) as run:
        run.set_reply(answer := assistant.answer(question))
        return {"answer": answer, "run_id": run.run_id}
