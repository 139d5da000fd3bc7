"""OpenTelemetry-native tracing for LLM agents. Start with `runspan.init()`."""

from importlib import import_module

TYPE_CHECKING = False  # importing typing would double the time that this import takes
if TYPE_CHECKING:
    from runspan.agent.agent import Agent, RunResult
    from runspan.agent.approvals import ApprovalDecision, ApprovalRequest
    from runspan.agent.client import LLMClient
    from runspan.agent.governed import governed_chat
    from runspan.agent.reply import LLMResponse
    from runspan.bootstrap import init, instrument, uninstrument
    from runspan.budget.limits import RunCancelled, RunLimitExceeded, RunLimits, RunStopped
    from runspan.events.lifecycle_summary import TraceSummary
    from runspan.exporters.base import TraceExporter
    from runspan.exporters.jsonl import JsonlExporter
    from runspan.exporters.memory import MemoryExporter
    from runspan.exporters.otel import OTelExporter
    from runspan.exporters.sqlite import SqliteExporter
    from runspan.exporters.store import SpanStore
    from runspan.exporters.trace_jsonl import JsonlTraceExporter
    from runspan.instrumentation.frameworks.lightagent_exporter import LightAgentExporter
    from runspan.recording.context import suppress
    from runspan.recording.free_steps import step
    from runspan.recording.handle import Run
    from runspan.recording.hooks import Hook, HookBlocked, HookDecision
    from runspan.recording.runs import (
        current_run_id,
        current_scope,
        current_step,
        current_trace_carrier,
    )
    from runspan.recording.tools import tool
    from runspan.redaction.processor import RedactingSpanProcessor
    from runspan.runs import run
    from runspan.tracer import Tracer
    from runspan.usage.tokens import Usage

_HOMES = {
    "Agent": "agent.agent",
    "ApprovalDecision": "agent.approvals",
    "ApprovalRequest": "agent.approvals",
    "Hook": "recording.hooks",
    "HookBlocked": "recording.hooks",
    "HookDecision": "recording.hooks",
    "JsonlExporter": "exporters.jsonl",
    "JsonlTraceExporter": "exporters.trace_jsonl",
    "LLMClient": "agent.client",
    "LLMResponse": "agent.reply",
    "LightAgentExporter": "instrumentation.frameworks.lightagent_exporter",
    "MemoryExporter": "exporters.memory",
    "OTelExporter": "exporters.otel",
    "RedactingSpanProcessor": "redaction.processor",
    "Run": "recording.handle",
    "RunCancelled": "budget.limits",
    "RunLimitExceeded": "budget.limits",
    "RunLimits": "budget.limits",
    "RunResult": "agent.agent",
    "RunStopped": "budget.limits",
    "SpanStore": "exporters.store",
    "SqliteExporter": "exporters.sqlite",
    "TraceExporter": "exporters.base",
    "TraceSummary": "events.lifecycle_summary",
    "Tracer": "tracer",
    "Usage": "usage.tokens",
    "current_run_id": "recording.runs",
    "current_scope": "recording.runs",
    "current_step": "recording.runs",
    "current_trace_carrier": "recording.runs",
    "governed_chat": "agent.governed",
    "init": "bootstrap",
    "instrument": "bootstrap",
    "run": "runs",
    "step": "recording.free_steps",
    "suppress": "recording.context",
    "tool": "recording.tools",
    "uninstrument": "bootstrap",
}

__all__ = [
    "Agent",
    "ApprovalDecision",
    "ApprovalRequest",
    "Hook",
    "HookBlocked",
    "HookDecision",
    "JsonlExporter",
    "JsonlTraceExporter",
    "LLMClient",
    "LLMResponse",
    "LightAgentExporter",
    "MemoryExporter",
    "OTelExporter",
    "RedactingSpanProcessor",
    "Run",
    "RunCancelled",
    "RunLimitExceeded",
    "RunLimits",
    "RunResult",
    "RunStopped",
    "SpanStore",
    "SqliteExporter",
    "TraceExporter",
    "TraceSummary",
    "Tracer",
    "Usage",
    "current_run_id",
    "current_scope",
    "current_step",
    "current_trace_carrier",
    "governed_chat",
    "init",
    "instrument",
    "run",
    "step",
    "suppress",
    "tool",
    "uninstrument",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'runspan' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"runspan.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
