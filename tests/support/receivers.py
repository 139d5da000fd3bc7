"""OTLP receivers, over HTTP and gRPC, that answer as a test tells them to."""

import gzip
import socket
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from tests.support.loopback import LoopbackServer, respond


class Answer(NamedTuple):
    status: int = 200
    """For gRPC, a StatusCode."""
    message: str = ""
    rejected: int = 0
    retry_after: object = None
    headers: tuple = ()


SILENCE = Answer(0)


class _Receiver:
    """Gives each of `answers` once, and `then` ever after."""

    def __init__(self, answers, then):
        self.answers, self.then = deque(answers), then
        self.arrivals, self.accepted, self.headers = [], [], {}
        self._closing = threading.Event()

    def _answer(self, request, headers):
        self.arrivals.append(time.monotonic())
        self.headers = {name.lower(): value for name, value in headers}
        answer = self.answers.popleft() if self.answers else self.then
        if answer is SILENCE:
            self._closing.wait(60)
        elif answer.status == 200:
            self.accepted.append(request)
        return answer

    @property
    def groups(self):
        return [group for request in list(self.accepted) for group in request.resource_spans]

    @property
    def spans(self):
        return [
            span for group in self.groups for scope in group.scope_spans for span in scope.spans
        ]

    @property
    def names(self):
        return [span.name for span in self.spans]

    @property
    def environment(self):
        return environment(self.port, self.protocol)


def environment(port, protocol="http/protobuf"):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
    }


def _success(answer):
    partial = {"rejected_spans": answer.rejected, "error_message": answer.message}
    return messages.ExportTraceServiceResponse(partial_success=partial if answer.message else None)


class HttpReceiver(_Receiver, LoopbackServer):
    protocol = "http/protobuf"
    BUSY, REFUSED = Answer(503), Answer(401)
    too_large = Answer(413)

    def __init__(self, *answers, then=Answer(), max_bytes=4 * 2**20, port=0):  # noqa: B008
        _Receiver.__init__(self, answers, then)
        LoopbackServer.__init__(self, port)
        self.max_bytes = max_bytes

    def handle(self, handler, body):
        if handler.path.endswith("/metrics"):
            return respond(handler, 404, b"")
        self.path = handler.path
        if handler.headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        answer = self.too_large
        if len(body) <= self.max_bytes:
            request = messages.ExportTraceServiceRequest.FromString(body)
            answer = self._answer(request, handler.headers.items())
        headers = {"content-type": "application/x-protobuf", **dict(answer.headers)}
        if answer.retry_after is not None:
            headers["retry-after"] = str(answer.retry_after)
        reply = _success(answer) if answer.status == 200 else Status(message=answer.message)
        respond(handler, answer.status or 503, reply.SerializeToString(), headers)

    def __exit__(self, *_):
        self._closing.set()
        super().__exit__()


class GrpcReceiver(_Receiver, service.TraceServiceServicer):
    protocol = "grpc"
    BUSY, REFUSED = Answer(grpc.StatusCode.UNAVAILABLE), Answer(grpc.StatusCode.UNAUTHENTICATED)

    def __init__(self, *answers, then=Answer(), max_bytes=4 * 2**20, port=0):  # noqa: B008
        super().__init__(answers, then)
        limit = [("grpc.max_receive_message_length", max_bytes)]
        self._server = grpc.server(ThreadPoolExecutor(8), options=limit)
        service.add_TraceServiceServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")

    def Export(self, request, context):
        answer = self._answer(request, context.invocation_metadata())
        if answer.status == 200:
            return _success(answer)
        code = answer.status or grpc.StatusCode.UNAVAILABLE
        if answer.retry_after is not None:
            status = Status(code=code.value[0])
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": answer.retry_after}))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        context.abort(code, answer.message)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.stop(0).wait()


BOTH = [HttpReceiver, GrpcReceiver]


class ClosedPort:
    """Refuses connections, and keeps anyone else from taking the port meanwhile."""

    def __enter__(self):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        return self

    def __exit__(self, *_):
        self._socket.close()


def otlp_tracer(monkeypatch, variables, **options):
    """A tracer with memory and OTLP, configured by `variables`."""
    import runspan

    for name, value in ({"OTEL_METRICS_EXPORTER": "none"} | variables).items():
        monkeypatch.setenv(name, value)
    return runspan.Tracer(exporters=[runspan.MemoryExporter(), runspan.OTelExporter()], **options)
