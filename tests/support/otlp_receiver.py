"""An OTLP/HTTP receiver that keeps what it is sent."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.loopback import LoopbackServer, respond


class OtlpReceiver(LoopbackServer):
    status = 200
    max_bytes = 4 * 2**20

    def __init__(self, port=0):
        super().__init__(port)
        self.bodies = []
        """Every accepted request, as (path, bytes)."""

    def handle(self, handler, body):
        status = 413 if len(body) > self.max_bytes else self.status
        if status == 200:
            self.bodies.append((handler.path, body))
        respond(handler, status, b"", {"content-type": "application/x-protobuf"})

    @property
    def resource_spans(self):
        traces = [body for path, body in self.bodies if path.endswith("/traces")]
        requests = [ExportTraceServiceRequest.FromString(body) for body in traces]
        return [group for request in requests for group in request.resource_spans]

    @property
    def spans(self):
        scopes = [scope for group in self.resource_spans for scope in group.scope_spans]
        return [span for scope in scopes for span in scope.spans]


def attributes_of(message):
    """The scalar attributes of a protobuf span, event or resource."""
    values = {attribute.key: attribute.value for attribute in message.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}
