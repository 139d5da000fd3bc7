import os
import socket
from unittest import mock

import pytest

import runspan
from runspan.cli.main import main
from runspan.instrumentation import registry
from runspan.instrumentation.patching import Integration
from tests.support import secrets


@pytest.fixture
def status(monkeypatch, capsys):
    """Runs the command, with openai as the one client, and gives its exit status and output."""
    clients = [each for each in registry.INTEGRATIONS if each.name == "openai"]
    monkeypatch.setattr(registry, "INTEGRATIONS", clients)

    def run(**variables):
        os.environ.update({f"OTEL_{name}": value for name, value in variables.items()})
        code = main(["status"])
        return code, "".join(capsys.readouterr())

    with mock.patch.dict(os.environ):
        yield run


def test_a_working_endpoint_takes_one_span(status, otlp_receiver):
    code, output = status(EXPORTER_OTLP_ENDPOINT=otlp_receiver.url, SERVICE_NAME="shop")
    (span,) = otlp_receiver.spans
    assert code == 0
    assert f"it took a test span: trace {span.trace_id.hex()} of the service shop" in output
    assert "Metrics\n  the endpoint takes them" in output


def test_without_an_endpoint_it_points_to_the_store(status, tmp_path):
    code, output = status()
    assert code == 0
    assert f"{tmp_path}/.runspan/spans.db, which has none yet" in output
    assert not (tmp_path / ".runspan").exists()

    tracer = runspan.init()
    with runspan.run("support"):
        pass
    tracer.close()
    assert "the latest began at" in status()[1]


@pytest.mark.parametrize(
    ("answer", "variables", "cause"),
    [
        (401, {}, "401 Unauthorized; check OTEL_EXPORTER_OTLP_HEADERS"),
        (404, {}, "404 Not Found; /v1/traces is added"),
        (200, {"SDK_DISABLED": "true"}, "OTEL_SDK_DISABLED is true"),
        (200, {"TRACES_EXPORTER": "none"}, "OTEL_TRACES_EXPORTER leaves out otlp"),
        (200, {"TRACES_EXPORTER": "otlp,zipkin"}, "'zipkin' in OTEL_TRACES_EXPORTER is not"),
        (200, {"CONFIG_FILE": "otel.yaml"}, "OTEL_CONFIG_FILE is not supported"),
        (200, {"TRACES_SAMPLER": "always_off"}, "drops every new trace"),
        (200, {"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": "0"}, "drops every new"),
        (200, {"EXPORTER_OTLP_PROTOCOL": "http/json"}, "the OTLP protocol is 'http/json'"),
    ],
)
def test_each_cause_is_named(status, otlp_receiver, answer, variables, cause):
    otlp_receiver.status = answer
    code, output = status(EXPORTER_OTLP_ENDPOINT=otlp_receiver.url, **variables)
    assert code == 1
    assert any("PROBLEM" in line and cause in line for line in output.splitlines()), output


@pytest.mark.parametrize(("exporters", "sent"), [("console", 0), ("console,otlp", 1)])
def test_the_console_is_no_problem(status, otlp_receiver, exporters, sent):
    code, output = status(EXPORTER_OTLP_ENDPOINT=otlp_receiver.url, TRACES_EXPORTER=exporters)
    assert (code, len(otlp_receiver.spans)) == (0, sent)
    assert "spans are printed to standard output" in output


def test_a_small_sampling_ratio_is_no_problem(status, otlp_receiver):
    sampler = {"TRACES_SAMPLER": "parentbased_traceidratio", "TRACES_SAMPLER_ARG": "0.001"}
    assert status(EXPORTER_OTLP_ENDPOINT=otlp_receiver.url, **sampler)[0] == 0


def test_a_closed_port_is_reported_and_no_credential_is_shown(status):
    words = [secrets.noise(12, seed=seed) for seed in range(6)]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        code, output = status(
            EXPORTER_OTLP_ENDPOINT=f"http://me:{words[0]}@{address}/?k={words[1]}",
            EXPORTER_OTLP_HEADERS=f"team={words[2]},Authorization: Basic {words[3]}=,{words[4]}==",
            EXPORTER_OTLP_TIMEOUT="0.5",
            RESOURCE_ATTRIBUTES=f"password={words[5]}",
            SERVICE_NAME="shop\x1b[2J",
        )
    assert code == 1
    assert "PROBLEM: the connection to the OTLP endpoint failed" in output
    assert "OTEL_EXPORTER_OTLP_HEADERS=team=***,***,***" in output
    assert f"http://***@{address}/?***" in output
    assert not [word for word in [*words, "\x1b"] if word in output]


def test_clients_are_listed_by_what_became_of_them(status, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "aged_client.py").write_text("")
    (tmp_path / "aged_patches.py").write_text(
        "from runspan.instrumentation.patching import Patch\n"
        "PATCHES = [Patch('aged_client', 'Client.send', print)]"
    )
    (tmp_path / "broken_client.py").write_text("raise OSError")
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package/__init__.py").write_text("raise SystemExit")
    registry.INTEGRATIONS += [
        Integration("aged-client", "aged_client", "aged_patches"),
        Integration("broken-client", "broken_client", "unused"),
        Integration("namesake", "own_package.inner", "unused"),
    ]

    code, output = status()

    lines = output.partition("Clients and frameworks\n")[2].splitlines()
    assert code == 1
    assert lines[0].startswith("  openai ") and lines[0].endswith(": patched")
    assert lines[1:4] == [
        "  PROBLEM: aged-client has no Client.send, so some calls are not traced",
        "  PROBLEM: broken-client is installed, but importing it raised OSError",
        "  not installed: namesake",
    ]


def test_a_client_that_cannot_be_traced_is_named(status, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("xai_sdk", "cohere"):
        (folder := tmp_path / f"{name}-1.2.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")

    _, output = status()

    assert "  xai-sdk 1.2: NOT TRACED, and not limited; it speaks gRPC\n" in output
    assert "  cohere 1.2: traced through its HTTP client\n" in output
