import random

import pytest
from opentelemetry import trace
from opentelemetry.trace import Link, StatusCode

import runspan
from runspan.redaction.text import Redactor
from tests.conftest import Backend
from tests.support.secrets import OPENAI_KEY, PASSWORD, noise


def leaky_span(backend):
    other = backend.tracer.start_span("other").get_span_context()
    attributes = {
        "http.request.header.authorization": ("anything",),
        "db.url": f"postgres://app:{PASSWORD}@db/x",
        "args": ("ok", OPENAI_KEY),
    }
    links = [Link(other, {"password": PASSWORD})]
    with pytest.raises(ValueError):
        with backend.tracer.start_as_current_span(
            f"GET /?token={PASSWORD}", attributes=attributes, links=links
        ) as span:
            span.add_event(f"using {OPENAI_KEY}", {"secret": PASSWORD})
            raise ValueError(f"bad key {OPENAI_KEY}")


def test_alone_it_masks_every_part_of_a_span_for_an_exporter_added_earlier():
    backend = Backend()
    backend.provider.add_span_processor(runspan.RedactingSpanProcessor())
    leaky_span(backend)

    span = backend.span("GET /?token=***")
    assert dict(span.attributes) == {
        "http.request.header.authorization": ("***",),
        "db.url": "postgres://app:***@db/x",
        "args": ("ok", "***"),
    }
    assert [event.name for event in span.events] == ["using ***", "exception"]
    assert span.status.description == "ValueError: bad key ***"
    assert dict(span.links[0].attributes) == {"password": "***"}
    assert PASSWORD not in backend.text() and OPENAI_KEY not in backend.text()


def test_other_libraries_values_are_neither_cut_nor_taken_for_tokens():
    backend = Backend()
    backend.provider.add_span_processor(runspan.RedactingSpanProcessor())
    attributes = {"a": "word " * 1000, "b": noise(64), "gen_ai.usage.input_tokens": 5}
    backend.tracer.start_span("query", attributes=attributes).end()
    assert dict(backend.span("query").attributes) == attributes


@pytest.mark.parametrize("provider_comes_first", [True, False])
def test_init_masks_the_applications_spans(provider_comes_first):
    backend = Backend()
    if not provider_comes_first:
        runspan.init()
    trace.set_tracer_provider(backend.provider)
    if provider_comes_first:
        runspan.init()
    leaky_span(backend)
    assert PASSWORD not in backend.text() and OPENAI_KEY not in backend.text()


def test_what_the_application_adds_to_our_span_is_masked(backend):
    runspan.init()
    with runspan.run("support"):
        trace.get_current_span().set_attribute("password", PASSWORD)
    assert backend.span("invoke_agent support").attributes["password"] == "***"


def test_a_tracer_without_otel_touches_nothing_of_the_applications(backend):
    with runspan.Tracer().run("support"):
        assert not trace.get_current_span().get_span_context().is_valid
        leaky_span(backend)
    assert PASSWORD in backend.text()


def test_tracers_side_by_side_keep_their_own_rules(backend):
    strict = runspan.Tracer(exporters=[runspan.MemoryExporter()], extra_secret_keys=["city"])
    lax = runspan.Tracer(exporters=[runspan.MemoryExporter()], redact=False)
    for tracer in (strict, lax):
        tracer.emit({"type": "note", "city": "Oslo", "password": "x"})
    assert [(e["city"], e["password"]) for e in strict.events + lax.events] == [
        ("***", "***"),
        ("Oslo", "x"),
    ]


@pytest.mark.contains_errors
def test_if_masking_fails_the_span_is_blanked(monkeypatch, caplog):
    backend = Backend()
    backend.provider.add_span_processor(runspan.RedactingSpanProcessor())
    monkeypatch.setattr(Redactor, "mask", lambda _, text, *__: int(text))
    leaky_span(backend)

    span = backend.span("<withheld>")
    assert (dict(span.attributes), span.events, span.links) == ({}, (), ())
    assert (span.status.status_code, span.status.description) == (StatusCode.ERROR, None)
    assert "masking a span failed" in caplog.text and PASSWORD not in caplog.text


def test_the_users_random_sequence_is_neither_used_nor_shifted():
    runs, draws = [], []
    for _ in range(2):
        random.seed(0)
        runspan.RedactingSpanProcessor()
        with runspan.Tracer().run("support") as run:
            runs.append(run)
        draws.append(random.random())
    assert draws == [random.Random(0).random()] * 2
    assert runs[0].run_id != runs[1].run_id and runs[0].otel_trace_id != runs[1].otel_trace_id


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("auth:login", "url.full", "http://auth:8080/verify"),
        ("token:refresh", "http.host", "auth:8080"),
        ("GET", "url.path", "/home/feed"),
        ("q", "db.statement", "SELECT * FROM t\nWHERE\n  token = $1 AND password = ? LIMIT 5"),
        ("q", "db.statement", "SELECT 1 FROM u JOIN k ON k.api_key = u.api_key"),
        ("q", "db.statement", "INSERT INTO u (name, password) VALUES (%s, %s)"),
        ("q", "db.statement", "GET session:a81f3c9d2e77 password:reset:42"),
        ("q", "cloud.resource_id", "arn:aws:secretsmanager:eu-west-1:123:secret:prod/db-Ab3xY9"),
        ("q", "authorization.duration_ms", 12.5),
        ("q", "password", 3),
        ("q", "auth", "oauth2"),
        ("q", "cache.key", "a81f3c9d2e77"),
        ("q", "cookie.consent", ("analytics", "ads")),
        ("q", "order", "4111111111111111"),
    ],
)
def test_on_the_applications_spans_only_what_is_surely_a_credential_is_masked(name, key, value):
    backend = Backend()
    backend.provider.add_span_processor(runspan.RedactingSpanProcessor())
    backend.tracer.start_span(name, attributes={key: value}).end()
    assert backend.span(name).attributes[key] == value


def test_another_librarys_genai_span_gets_the_doubtful_rules_and_the_users_mask():
    backend = Backend()
    backend.provider.add_span_processor(runspan.RedactingSpanProcessor(mask=str.upper))
    text = f"my password is {PASSWORD}"
    backend.tracer.start_span("chat", attributes={"gen_ai.prompt": text}).end()
    backend.tracer.start_span("query", attributes={"note": "as it was"}).end()
    assert backend.span("chat").attributes["gen_ai.prompt"] == "MY PASSWORD IS ***"
    assert backend.span("query").attributes["note"] == "as it was"
