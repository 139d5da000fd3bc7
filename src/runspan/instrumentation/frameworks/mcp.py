"""MCP: a tool call on each side, in one trace.

The SDK has spans of its own, and passes the current one on in a request's `_meta`. A served call
shares the SDK's span of it, and adds the arguments and result.
"""

import functools
import inspect
from typing import Any

from opentelemetry.context import Context

from runspan import conventions as names
from runspan.exporters.otel import application_provider
from runspan.instrumentation.driver import layers
from runspan.instrumentation.frameworks.steps import framework_step
from runspan.instrumentation.patching import Patch
from runspan.pipeline.ownership import MCP, Sighting
from runspan.recording.carriers import headers_for, read_headers, trace_headers
from runspan.recording.context import NOWHERE, Frame, Resumable, current_frame
from runspan.recording.step import Reader
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import as_dict

_SERVER = f"{MCP} SERVER"
_CALL_TOOL = "tools/call"


def _begin(
    frame: Frame | None, name: str, arguments: Any, observer: str, **opening: Any
) -> ToolCall | None:
    if call := ToolCall.begin(frame, name, arguments or {}, observer, **opening):
        call.attributes[names.MCP_METHOD], call.error_type = _CALL_TOOL, names.MCP_TOOL_ERROR
    return call


def _read_result(call: ToolCall, result: Any) -> None:
    if not isinstance(result, dict):
        content = getattr(result, "content", None) or ()
        result = {
            "content": [vars(block) for block in content],
            "isError": getattr(result, "is_error", None) or getattr(result, "isError", None),
        }
    blocks = [as_dict(block) for block in result.get("content") or ()]
    text = "\n".join(block.get("text") or f"<{block.get('type')}>" for block in blocks)
    call.set_outcome(text, names.ERROR if result.get("isError") else names.SUCCESS)


_tool_step = framework_step(Reader(_read_result))


@_tool_step
def _called(
    frame: Frame | None, _: Any, /, name: str, arguments: Any = None, *__: Any, **___: Any
) -> ToolCall | None:
    return _begin(frame, name, arguments, f"{MCP} CLIENT")


def _carrying_trace(call_tool: Any) -> Any:
    """The SDK sends no trace headers to a server in this process, or if our span is hidden."""
    if "meta" not in inspect.signature(call_tool).parameters:
        return call_tool

    @functools.wraps(call_tool)
    async def call_with_trace(*args: Any, **kwargs: Any) -> Any:
        call, meta = current_frame(), kwargs.get("meta") or {}
        headers: dict[str, str] = {}
        if isinstance(call, ToolCall) and (span := call.span) is not None:
            headers = call.guarded(headers_for, span.exported_context or span.context, {}) or {}
        is_callers = meta.get("traceparent") not in (None, headers.get("traceparent"))
        if is_callers and application_provider() is None:
            with Resumable(call, Context()):  # or the SDK would replace the caller's own
                return await call_tool(*args, **kwargs)
        if headers:
            kwargs["meta"] = headers | dict(meta)
        return await call_tool(*args, **kwargs)

    return call_with_trace


@_tool_step
def _served(frame: Frame | None, request: Any) -> ToolCall | None:
    params = as_dict(request.params)
    caller, _ = read_headers(trace_headers(request.meta or {}))
    name, arguments = str(params.get("name")), params.get("arguments")
    return _begin(frame, name, arguments, _SERVER, kind="SERVER", remote=caller)


def _serving(middleware: Any) -> Any:
    @functools.wraps(middleware)
    async def serve(self: Any, request: Any, call_next: Any) -> Any:
        if request.method != _CALL_TOOL:
            return await middleware(self, request, call_next)

        async def handle(request: Any) -> Any:
            return await call_next(request)

        # A server's tasks inherit the place where it was started. That is this request's only if
        # the client is in the same process.
        frame, name = current_frame(), as_dict(request.params).get("name")
        asked = frame.call.sighting if frame is not None and frame.call is not None else None
        is_local = asked and asked.encloses(Sighting(names.EXECUTE_TOOL, name, (_SERVER,)))
        with Resumable(frame if is_local else NOWHERE):
            return await middleware(self, request, _served(handle))

    return serve


PATCHES = [
    Patch(
        "mcp.client.session",
        "ClientSession.call_tool",
        layers(_called, _carrying_trace),
    ),
    Patch("mcp.client.client", "Client.call_tool", layers(_called, _carrying_trace), since="2"),
    Patch("mcp.server._otel", "OpenTelemetryMiddleware.__call__", _serving, since="2"),
]
