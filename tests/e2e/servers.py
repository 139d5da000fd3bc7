"""Real servers for the end-to-end tests, as installed by .ci/install-servers.

Each context manager starts one server on free loopback ports, waits until it is ready, and stops
it on the way out. A missing program is an error, never a skip.
"""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, TypeVar

from tests.e2e.jaeger_spans import JaegerSpan, spans_of

T = TypeVar("T")

HOST = "127.0.0.1"
INSTALLED = Path(os.environ.get("RUNSPAN_SERVERS") or Path.home() / ".cache/runspan-servers")
CONFIG_DIR = Path(__file__).resolve().parents[2] / "collector-config"
COLLECTOR_CONFIG = CONFIG_DIR / "collector.yaml"
TAIL_SAMPLING_CONFIG = CONFIG_DIR / "tail-sampling.yaml"

_START_TIMEOUT = 90
_STOP_TIMEOUT = 10
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    pid: int
    log_path: Path

    def log(self) -> str:
        """What the server has printed so far. The file is removed when it stops."""
        return self.log_path.read_text(encoding="utf-8", errors="replace")


@dataclass(frozen=True)
class LlamaServer(Server):
    url: str
    """The base URL for Anthropic's client."""
    openai_url: str
    model: str


@dataclass(frozen=True)
class Redis(Server):
    port: int
    url: str


@dataclass(frozen=True)
class OtlpReceiver(Server):
    otlp_http: str
    otlp_grpc: str
    """Like `otlp_http`, a value for OTEL_EXPORTER_OTLP_ENDPOINT."""


@dataclass(frozen=True)
class Collector(OtlpReceiver):
    metrics_address: str
    """Where it serves the applications' metrics."""
    telemetry_address: str
    """Where it serves its own."""


@dataclass(frozen=True)
class Jaeger(OtlpReceiver):
    url: str

    def spans(self, trace_id: str) -> list[JaegerSpan]:
        """The spans of a trace that have arrived so far, in the order that they started."""
        try:
            (trace,) = _get_json(f"{self.url}/api/traces/{trace_id}")["data"]
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == 404:
                return []
            raise
        return spans_of(trace)

    def whole_run(self, trace_id: str) -> list[JaegerSpan]:
        """Wait for an outermost run's own span, which is sent after its steps."""

        def arrived() -> bool:
            return any("runspan.run.outermost" in span.tags for span in self.spans(trace_id))

        wait_for(arrived, f"the run of trace {trace_id}")
        return self.spans(trace_id)

    def search(self, service: str, tags: Mapping[str, str] | None = None) -> list[str]:
        """The ids of a service's traces that hold a span with all of these tags."""
        query = {"service": service, "tags": json.dumps(dict(tags or {})), "limit": "1000"}
        return [trace["traceID"] for trace in _get_json(f"{self.url}/api/traces", query)["data"]]


@dataclass(frozen=True)
class JaegerV1(Server):
    url: str
    zipkin_url: str


@dataclass(frozen=True)
class Prometheus(Server):
    url: str

    def query(self, promql: str) -> list[tuple[dict[str, str], float]]:
        """The labels and present value of each series in the result."""
        result = _get_json(f"{self.url}/api/v1/query", {"query": promql})["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]


@contextmanager
def llama_server() -> Iterator[LlamaServer]:
    """SmolLM2-135M behind the OpenAI and Anthropic APIs, with a 4096-token context."""
    (port,) = _free_ports(1)
    url, model = f"http://{HOST}:{port}", "smol"
    command = [
        binary("llama-server"),
        *("--model", _installed("model/smol.gguf"), "--alias", model),
        *("--chat-template-file", Path(__file__).resolve().parent / "local_model/tools.jinja"),
        *("--host", HOST, "--port", str(port), "--offline", "--no-webui"),
        *("--threads", "1", "--parallel", "1", "--ctx-size", "4096"),
    ]
    with _running(command, ready=lambda: _answers(f"{url}/health")) as (pid, log):
        yield LlamaServer(pid, log, url=url, openai_url=f"{url}/v1", model=model)


@contextmanager
def redis(folder: Path, port: int | None = None) -> Iterator[Redis]:
    """It keeps its data in `folder`, so it can be started again on the same port."""
    port = port or _free_ports(1)[0]
    command = [
        *(binary("redis-server"), "--bind", HOST, "--port", str(port), "--dir", folder),
        *("--appendonly", "yes", "--save", ""),
    ]
    with _running(command, ready=lambda: _accepts(f"{HOST}:{port}")) as (pid, log):
        yield Redis(pid, log, port=port, url=f"redis://{HOST}:{port}")


@contextmanager
def rotel() -> Iterator[OtlpReceiver]:
    """An OTLP receiver that prints every span to its log and forwards nothing."""
    http, grpc = _free_addresses(2)
    command = [
        *(binary("rotel-agent"), "start", "--exporter", "blackhole"),
        *("--otlp-http-endpoint", http, "--otlp-grpc-endpoint", grpc),
        *("--debug-log", "traces", "--debug-log-verbosity", "detailed"),
    ]
    with _running(command, ready=lambda: _accepts(http, grpc)) as (pid, log):
        yield OtlpReceiver(pid, log, otlp_http=f"http://{http}", otlp_grpc=f"http://{grpc}")


@contextmanager
def collector(
    *configs: Path,
    jaeger: OtlpReceiver | None = None,
    tempo: OtlpReceiver | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[Collector]:
    """The Collector, on these files merged in order (by default, collector.yaml).

    Any OTLP receiver can stand for either backend; one that is left out is down. `env` sets the
    files' other variables, such as SAMPLING_DECISION_WAIT or COLLECTOR_QUEUE_DIR.
    """
    command = [binary("otelcol"), *(f"--config={path}" for path in configs or [COLLECTOR_CONFIG])]
    # Bound but not listening: connections are refused, and no other server can take the port.
    with socket.socket() as down:
        down.bind((HOST, 0))

        def address(backend: OtlpReceiver | None) -> str:
            if backend is None:
                return f"{HOST}:{down.getsockname()[1]}"
            return backend.otlp_grpc.removeprefix("http://")

        http, grpc, metrics, telemetry, health = _free_addresses(5)
        variables = {
            "COLLECTOR_OTLP_HTTP_ADDRESS": http,
            "COLLECTOR_OTLP_GRPC_ADDRESS": grpc,
            "COLLECTOR_PROMETHEUS_ADDRESS": metrics,
            "COLLECTOR_HEALTH_ADDRESS": health,
            "COLLECTOR_TELEMETRY_PORT": telemetry.rpartition(":")[2],
            "COLLECTOR_QUEUE_DIR": "queue",
            "JAEGER_OTLP_ADDRESS": address(jaeger),
            "TEMPO_OTLP_ADDRESS": address(tempo),
            **(env or {}),
        }
        with _running(command, variables, ready=lambda: _answers(f"http://{health}")) as (pid, log):
            yield Collector(
                pid,
                log,
                otlp_http=f"http://{http}",
                otlp_grpc=f"http://{grpc}",
                metrics_address=metrics,
                telemetry_address=telemetry,
            )


@contextmanager
def jaeger() -> Iterator[Jaeger]:
    """Jaeger 2 on the shipped jaeger.yaml. This build has the API but no web page."""
    http, grpc, query_http, query_grpc = _free_addresses(4)
    url = f"http://{query_http}"
    command = [binary("jaeger"), f"--config={CONFIG_DIR / 'jaeger.yaml'}"]
    variables = {
        "JAEGER_OTLP_HTTP_ADDRESS": http,
        "JAEGER_OTLP_GRPC_ADDRESS": grpc,
        "JAEGER_QUERY_HTTP_ADDRESS": query_http,
        "JAEGER_QUERY_GRPC_ADDRESS": query_grpc,
        # By default Jaeger traces its own queries, to whatever listens on port 4317.
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{grpc}",
    }

    def ready() -> bool:
        return _answers(f"{url}/api/services") and _accepts(http, grpc)

    with _running(command, variables, ready=ready) as (pid, log):
        yield Jaeger(pid, log, otlp_http=f"http://{http}", otlp_grpc=f"http://{grpc}", url=url)


@contextmanager
def jaeger_v1() -> Iterator[JaegerV1]:
    """Jaeger 1.31, for screenshots: it has the web page, but takes Zipkin JSON and no OTLP.

    Install it with `.ci/install-servers jaeger-v1`.
    """
    flags = [
        "admin.http.host-port",
        "collector.grpc-server.host-port",
        "collector.http-server.host-port",
        "collector.zipkin.host-port",
        "http-server.host-port",
        "processor.jaeger-binary.server-host-port",
        "processor.jaeger-compact.server-host-port",
        "processor.zipkin-compact.server-host-port",
        "query.grpc-server.host-port",
        "query.http-server.host-port",
    ]
    addresses = dict(zip(flags, _free_addresses(len(flags)), strict=True))
    addresses["reporter.grpc.host-port"] = addresses["collector.grpc-server.host-port"]
    url = f"http://{addresses['query.http-server.host-port']}"
    zipkin = addresses["collector.zipkin.host-port"]
    command = [binary("jaeger-all-in-one"), *(f"--{flag}={at}" for flag, at in addresses.items())]

    def ready() -> bool:
        return _answers(f"{url}/api/services") and _accepts(zipkin)

    # As in Jaeger 2, it would otherwise send traces of its own queries to a fixed port.
    with _running(command, {"JAEGER_DISABLED": "true"}, ready=ready) as (pid, log):
        yield JaegerV1(pid, log, url=url, zipkin_url=f"http://{zipkin}/api/v2/spans")


@contextmanager
def prometheus(scraping: Collector) -> Iterator[Prometheus]:
    """Prometheus on the shipped prometheus.yaml, which scrapes every five seconds."""
    # Prometheus expands no variables in its targets.
    config = (CONFIG_DIR / "prometheus.yaml").read_text(encoding="utf-8")
    targets = {
        "collector:8889": scraping.metrics_address,
        "collector:8888": scraping.telemetry_address,
    }
    for shipped, actual in targets.items():
        if shipped not in config:
            raise LookupError(f"prometheus.yaml no longer scrapes {shipped}")
        config = config.replace(shipped, actual)

    (address,) = _free_addresses(1)
    url = f"http://{address}"
    command = [binary("prometheus"), f"--web.listen-address={address}"]
    files = {"prometheus.yml": config}
    with _running(command, files=files, ready=lambda: _answers(f"{url}/-/ready")) as (pid, log):
        yield Prometheus(pid, log, url=url)


def binary(name: str) -> Path:
    return _installed(f"bin/{name}")


def wait_for(check: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.1)
    return result


def _installed(relative: str) -> Path:
    path = INSTALLED.absolute() / relative
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run .ci/install-servers")
    return path


@contextmanager
def _running(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    *,
    files: Mapping[str, str] | None = None,
    ready: Callable[[], bool],
) -> Iterator[tuple[int, Path]]:
    """Run a server in a directory of its own that holds `files`; yield its pid and log."""
    name = Path(command[0]).name
    with tempfile.TemporaryDirectory(prefix=f"{name}-") as home:
        for filename, text in (files or {}).items():
            Path(home, filename).write_text(text, encoding="utf-8")
        log = Path(home, "server.log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=home,
                # Nothing is inherited: an OTEL_* or proxy variable could send its data elsewhere.
                env={"HOME": home, "PATH": os.defpath, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

        def started() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{name} exited with status {process.returncode}")
            return ready()

        try:
            wait_for(started, f"{name} to start", _START_TIMEOUT)
            yield process.pid, log
        except Exception as error:
            tail = log.read_text(encoding="utf-8", errors="replace")[-3000:]
            error.add_note(f"The end of {name}'s log:\n{tail}")
            raise
        finally:
            process.terminate()
            try:
                process.wait(_STOP_TIMEOUT)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _free_ports(count: int) -> list[int]:
    # Held together, so that no port is handed out twice.
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind((HOST, 0))
        return [each.getsockname()[1] for each in sockets]


def _free_addresses(count: int) -> list[str]:
    return [f"{HOST}:{port}" for port in _free_ports(count)]


def _accepts(*addresses: str) -> bool:
    try:
        for address in addresses:
            host, _, port = address.rpartition(":")
            socket.create_connection((host, int(port)), timeout=2).close()
    except OSError:
        return False
    return True


def _answers(url: str) -> bool:
    try:
        DIRECT.open(url, timeout=2).close()
    except urllib.error.HTTPError as error:
        error.close()
        return False
    except (OSError, HTTPException):
        return False
    return True


def _get_json(url: str, query: Mapping[str, str] | None = None) -> Any:
    if query:
        url = f"{url}?{urllib.parse.urlencode(query)}"
    with DIRECT.open(url, timeout=10) as response:
        return json.load(response)
