"""The standard variables that say how to connect: TLS, credentials, headers and the rest."""

import ssl
import sys
import zlib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import requests

from runspan import settings
from runspan.batching import NotTaken, TryAgain
from runspan.otlp.sender import OtlpSender
from runspan.spans import Span
from tests.support.receivers import BOTH, SILENCE, GrpcReceiver, HttpReceiver

both = pytest.mark.parametrize("kind", BOTH)
TRUST = {"CERTIFICATE": "authority.pem"}
IDENTITY = {"CLIENT_CERTIFICATE": "client.pem", "CLIENT_KEY": "client.key"}


@pytest.fixture
def send(monkeypatch):
    """Sends one span, with these `OTEL_EXPORTER_OTLP_*` variables."""

    def send(receiver, scheme="http://", **variables):
        address = f"{scheme}127.0.0.1:{receiver.port}"
        for name, value in (
            {"ENDPOINT": address, "PROTOCOL": receiver.protocol} | variables
        ).items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
        with closing(OtlpSender()) as sender:
            sender.send([Span("step", "ab" * 16, "cd" * 8, None, 1, 2, {})])

    return send


@pytest.fixture
def over_tls():
    """Makes a receiver with a certificate, and writes the files that a client needs."""
    authority = pytest.importorskip("trustme").CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
    authority.cert_pem.write_to_path("authority.pem")
    client.cert_chain_pems[0].write_to_path("client.pem")
    client.private_key_pem.write_to_path("client.key")
    client.private_key_and_cert_chain_pem.write_to_path("client-with-key.pem")

    def over_tls(kind, mutual=False):
        receiver = kind()
        if kind is GrpcReceiver:
            pair = (server.private_key_pem.bytes(), server.cert_chain_pems[0].bytes())
            credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), mutual)
            receiver.port = receiver._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
            server.configure_cert(context)
            authority.configure_trust(context)
            receiver._server.socket = context.wrap_socket(receiver._server.socket, server_side=True)
        return receiver

    return over_tls


@both
def test_a_receiver_must_be_trusted(over_tls, send, kind):
    with over_tls(kind) as receiver:
        with pytest.raises(TryAgain):
            send(receiver, "https://", INSECURE="true")
        send(receiver, "https://", **TRUST)
    assert receiver.names == ["step"]


@both
@pytest.mark.parametrize(
    "identity",
    [
        IDENTITY,
        {"CLIENT_CERTIFICATE": "client-with-key.pem"},
        {f"TRACES_{name}": file for name, file in IDENTITY.items()} | {"CLIENT_KEY": "absent"},
    ],
)
def test_mutual_tls(over_tls, send, kind, identity):
    with over_tls(kind, mutual=True) as receiver:
        with pytest.raises(TryAgain):
            send(receiver, "https://", **TRUST)
        send(receiver, "https://", **TRUST, **identity)
    assert receiver.names == ["step"]


@both
def test_a_missing_certificate_is_a_final_failure(send, kind):
    with kind() as receiver, pytest.raises(NotTaken, match="check the OTEL_EXPORTER_OTLP_"):
        send(receiver, "https://", CERTIFICATE="absent.pem")


def test_grpc_without_a_scheme_is_secure_unless_told_otherwise(send):
    with GrpcReceiver() as receiver:
        with pytest.raises(TryAgain):
            send(receiver, "")
        send(receiver, "", INSECURE="false", TRACES_INSECURE="True")
    assert receiver.names == ["step"]


@pytest.fixture
def provide(monkeypatch, tmp_path):
    """Installs a credential provider, and names it in a variable."""

    def provide(variable, credentials):
        (folder := tmp_path / "vault-1.dist-info").mkdir()
        (folder / "METADATA").write_text("Name: vault\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(
            "[opentelemetry_otlp_credential_provider]\nvault = vault:provide\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(sys.modules, "vault", SimpleNamespace(provide=lambda: credentials))
        monkeypatch.setenv(f"OTEL_PYTHON_EXPORTER_OTLP_{variable}_CREDENTIAL_PROVIDER", "vault")

    return provide


@pytest.mark.parametrize("variable", ["HTTP", "HTTP_TRACES"])
def test_a_providers_session_is_used_and_left_as_it_was(provide, send, variable):
    session = requests.Session()
    session.headers["x-signed"] = "yes"
    provide(variable, session)
    with HttpReceiver() as receiver:
        send(receiver, HEADERS="x-team=blue")
    assert (receiver.headers["x-signed"], receiver.headers["x-team"]) == ("yes", "blue")
    assert "x-team" not in session.headers


@pytest.mark.parametrize("variable", ["GRPC", "GRPC_TRACES"])
def test_a_providers_channel_credentials_are_used(over_tls, provide, send, variable):
    provide(variable, grpc.ssl_channel_credentials(Path("authority.pem").read_bytes()))
    with over_tls(GrpcReceiver) as receiver:
        send(receiver, "https://")
    assert receiver.names == ["step"]


def test_a_provider_that_gives_something_else_is_named(provide, send):
    provide("HTTP", "a token")
    with HttpReceiver() as receiver, pytest.raises(NotTaken, match="'vault' gives a Session"):
        send(receiver)
    assert receiver.arrivals == []


@both
def test_headers_are_read_as_the_stock_exporter_reads_them(send, caplog, kind):
    listed = " X-One = a%2Cb ,x-two=Basic c%2B==,, not a pair"
    with kind() as receiver:
        send(receiver, HEADERS="x-general=1", TRACES_HEADERS=listed)
    sent = {name: value for name, value in receiver.headers.items() if name.startswith("x-")}
    assert sent == {"x-one": "a,b", "x-two": "Basic c%2B=="}
    assert "is left out" in caplog.text


def test_deflate_is_zlibs_format(send, otlp_receiver):
    otlp_receiver.protocol = "http/protobuf"
    send(otlp_receiver, COMPRESSION="deflate")
    assert b"step" in zlib.decompress(otlp_receiver.bodies[0][1])


@both
def test_the_timeout_ends_an_unanswered_call(send, kind):
    with kind(SILENCE) as receiver, pytest.raises(TryAgain, match=r"in time|DEADLINE"):
        send(receiver, TIMEOUT="100", TRACES_TIMEOUT="0.1")


@pytest.mark.parametrize("name", ["TIMEOUT", "COMPRESSION"])
def test_a_bad_value_is_named_and_ignored(send, caplog, name):
    with HttpReceiver() as receiver:
        send(receiver, **{name: "brief"})
    assert receiver.names == ["step"]
    assert f"OTEL_EXPORTER_OTLP_{name} is not" in caplog.text


@pytest.mark.parametrize(
    ("listed", "names"),
    [(" ", {"otlp"}), ("Console, otlp_proto_http", {"console", "otlp"}), ("none", {"none"})],
)
def test_the_list_of_exporters_is_parsed(monkeypatch, listed, names):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", listed)
    assert settings.exporters("traces") == names


AGGREGATION = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"


@pytest.mark.parametrize(
    ("variable", "value", "warnings"),
    [
        ("OTEL_CONFIG_FILE", "otel.yaml", 1),
        ("OTEL_EXPERIMENTAL_CONFIG_FILE", "otel.yaml", 1),
        (AGGREGATION, "base2_exponential_bucket_histogram", 1),
        (AGGREGATION, "explicit_bucket_histogram", 0),
        ("OTEL_TRACES_EXPORTER", "console,zipkin", 1),
        ("OTEL_METRICS_EXPORTER", "otlp,console", 1),
        ("OTEL_METRICS_EXPORTER", "none", 0),
    ],
)
def test_a_setting_that_is_not_supported_is_named_once(
    monkeypatch, caplog, variable, value, warnings
):
    monkeypatch.setenv(variable, value)
    settings.warn_of_unsupported()
    settings.warn_of_unsupported()
    assert [variable in message for message in caplog.messages] == [True] * warnings
