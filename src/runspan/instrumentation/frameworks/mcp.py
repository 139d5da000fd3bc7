"""MCP: a tool call on each side, in one trace.

The SDK passes trace headers in a request's `_meta`, and has spans of its own, but only where the
application has a tracer provider.
"""

import functools
import inspect
import time
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from runspan import conventions as names
from runspan.instrumentation.driver import guarded, layers
from runspan.instrumentation.frameworks.steps import FrameworkTool, framework_step
from runspan.instrumentation.patching import Patch
from runspan.recording.carriers import headers_for, remote_parent, trace_headers
from runspan.recording.context import Frame, Resumable, current_frame
from runspan.recording.tools import ToolCall
from runspan.spans import Attributes
from runspan.usage.tokens import as_dict

_TOOLS_CALL = "tools/call"


class _Call(FrameworkTool):
    def read_result(self, result: Any) -> None:
        if not isinstance(result, dict):
            content = getattr(result, "content", None) or ()
            result = {
                "content": [vars(block) for block in content],
                "isError": getattr(result, "is_error", None) or getattr(result, "isError", None),
            }
        blocks = [as_dict(block) for block in result.get("content") or ()]
        text = "\n".join(block.get("text") or f"<{block.get('type')}>" for block in blocks)
        self.set_outcome(text, names.ERROR if result.get("isError") else names.SUCCESS)


def _stands_for(frame: Frame | None, tool_name: str) -> bool:
    """Whether this very call has a step. Frameworks may put the server's name before a tool's."""
    if not isinstance(frame, FrameworkTool) or frame.ended or isinstance(frame, _ServedCall):
        return False
    return frame.tool_name == tool_name or frame.tool_name.endswith(f"_{tool_name}")


@framework_step
def _call_tool(
    frame: Frame | None, _: Any, /, name: str, arguments: Any = None, *__: Any, **___: Any
) -> _Call | None:
    return None if _stands_for(frame, name) else _Call(frame, name, arguments or {})


def _meta_with_trace(call: ToolCall, meta: Any) -> Any:
    parent = call.upstream or call.context
    if parent is None or "traceparent" in (meta or ()):
        return meta
    return {**headers_for(parent, {}), **(meta or {})}


def _carrying_trace(call_tool: Any) -> Any:
    if "meta" not in inspect.signature(call_tool).parameters:
        return call_tool

    @functools.wraps(call_tool)
    async def call_with_trace(*args: Any, **kwargs: Any) -> Any:
        call = current_frame()
        if isinstance(call, ToolCall):
            if meta := guarded(call, _meta_with_trace, call, kwargs.get("meta")):
                kwargs["meta"] = meta
        return await call_tool(*args, **kwargs)

    return call_with_trace


class _ServedCall(_Call):
    kind = "SERVER"
    _borrowed = False

    def __init__(self, request: Any) -> None:
        self._headers = trace_headers(request.meta or {})
        params = as_dict(request.params)
        super().__init__(None, str(params.get("name")), params.get("arguments") or {})

    def open(self, name: str, attributes: Attributes, **_: Any) -> None:
        assert self.tracer is not None
        route, span = self.tracer.begin_trace(), trace.get_current_span()
        provider = getattr(route, "provider", None)
        if provider is not trace.get_tracer_provider() or not span.is_recording():
            super().open(name, attributes, headers=self._headers)
            return
        # The provider has the SDK's own execute_tool span. This step is its copy for local sinks.
        self.name, self.attributes, self.start_ns = name, attributes, time.time_ns()
        self.context = self.upstream = span.get_span_context()
        self.route, self.anchor, self._borrowed = route, self, True
        parent = remote_parent(self._headers)
        self.parent_id = f"{parent.span_id:016x}" if parent else None

    def otel_context(self) -> Context | None:
        return None if self._borrowed else super().otel_context()


_as_served_call = framework_step(lambda _, request: _ServedCall(request))


def _serving(middleware: Any) -> Any:
    @functools.wraps(middleware)
    async def serve(self: Any, request: Any, call_next: Any) -> Any:
        if request.method != _TOOLS_CALL:
            return await middleware(self, request, call_next)
        if _stands_for(current_frame(), str(as_dict(request.params).get("name"))):
            return await middleware(self, request, call_next)  # client and server are one process

        async def handle(request: Any) -> Any:
            return await call_next(request)

        # A server's tasks inherit the place where it was started, which is not this request's.
        with Resumable(None):
            return await middleware(self, request, _as_served_call(handle))

    return serve


PATCHES = [
    Patch("mcp.client.session", "ClientSession.call_tool", layers(_call_tool, _carrying_trace)),
    Patch("mcp.client.client", "Client.call_tool", _call_tool, since="2.4"),
    Patch("mcp.server._otel", "OpenTelemetryMiddleware.__call__", _serving, since="2.4"),
]
