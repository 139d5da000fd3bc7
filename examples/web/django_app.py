"""A run for each Django request. In a project, `runspan.init()` goes in wsgi.py or asgi.py.

OTEL_SERVICE_NAME=support python django_app.py runserver 8000 --noreload

TRACE_REQUESTS=1 adds a span for the request itself; it needs opentelemetry-instrumentation-django.
"""

import json
import os
import secrets

import assistant
from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import JsonResponse
from django.urls import path
from log_ids import log_with_ids

import runspan

runspan.init()
log_with_ids()
settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY=secrets.token_hex()
)

if os.environ.get("TRACE_REQUESTS"):
    from opentelemetry.instrumentation.django import DjangoInstrumentor
    from tracer_provider import export_over_otlp

    export_over_otlp()
    DjangoInstrumentor().instrument()


def ask(request):
    question = json.loads(request.body)["question"]
    with runspan.run("support", query=question, trace_carrier=request.headers) as run:
        run.set_reply(answer := assistant.answer(question))
        return JsonResponse({"answer": answer, "run_id": run.run_id})


urlpatterns = [path("ask", ask)]

if __name__ == "__main__":
    execute_from_command_line()
