"""OpenTelemetry-native tracing for LLM agents. Start with `runspan.init()`."""

from importlib import import_module

TYPE_CHECKING = False  # importing typing would double the time that this import takes
if TYPE_CHECKING:
    from runspan.agent.agent import Agent as Agent
    from runspan.agent.agent import RunResult as RunResult
    from runspan.agent.approvals import ApprovalDecision as ApprovalDecision
    from runspan.agent.approvals import ApprovalRequest as ApprovalRequest
    from runspan.agent.client import LLMClient as LLMClient
    from runspan.agent.governed import governed_chat as governed_chat
    from runspan.agent.reply import LLMResponse as LLMResponse
    from runspan.bootstrap import init as init
    from runspan.budget.limits import RunCancelled as RunCancelled
    from runspan.budget.limits import RunLimitExceeded as RunLimitExceeded
    from runspan.budget.limits import RunLimits as RunLimits
    from runspan.budget.limits import RunStopped as RunStopped
    from runspan.budget.orders import BudgetUse as BudgetUse
    from runspan.budget.shared import Budget as Budget
    from runspan.events.lifecycle_summary import TraceSummary as TraceSummary
    from runspan.exporters.base import TraceExporter as TraceExporter
    from runspan.exporters.jsonl import JsonlExporter as JsonlExporter
    from runspan.exporters.memory import MemoryExporter as MemoryExporter
    from runspan.exporters.otel import OTelExporter as OTelExporter
    from runspan.exporters.sqlite import SqliteExporter as SqliteExporter
    from runspan.exporters.store import SpanStore as SpanStore
    from runspan.exporters.trace_jsonl import JsonlTraceExporter as JsonlTraceExporter
    from runspan.instrumentation.frameworks.lightagent_exporter import (
        LightAgentExporter as LightAgentExporter,
    )
    from runspan.instrumentation.registry import instrument as instrument
    from runspan.instrumentation.registry import uninstrument as uninstrument
    from runspan.recording.context import suppress as suppress
    from runspan.recording.free_steps import step as step
    from runspan.recording.handle import Run as Run
    from runspan.recording.hooks import Hook as Hook
    from runspan.recording.hooks import HookBlocked as HookBlocked
    from runspan.recording.hooks import HookDecision as HookDecision
    from runspan.recording.runs import current_run_id as current_run_id
    from runspan.recording.runs import current_scope as current_scope
    from runspan.recording.runs import current_step as current_step
    from runspan.recording.runs import current_trace_carrier as current_trace_carrier
    from runspan.recording.tools import tool as tool
    from runspan.redaction.processor import RedactingSpanProcessor as RedactingSpanProcessor
    from runspan.runs import run as run
    from runspan.tracer import Tracer as Tracer
    from runspan.usage.tokens import Usage as Usage
else:
    # The same names by module, each imported on first use.
    _EXPORTS = {
        "agent.agent": ["Agent", "RunResult"],
        "agent.approvals": ["ApprovalDecision", "ApprovalRequest"],
        "agent.client": ["LLMClient"],
        "agent.governed": ["governed_chat"],
        "agent.reply": ["LLMResponse"],
        "bootstrap": ["init"],
        "instrumentation.registry": ["instrument", "uninstrument"],
        "budget.limits": ["RunCancelled", "RunLimitExceeded", "RunLimits", "RunStopped"],
        "budget.shared": ["Budget"],
        "budget.orders": ["BudgetUse"],
        "events.lifecycle_summary": ["TraceSummary"],
        "exporters.base": ["TraceExporter"],
        "exporters.jsonl": ["JsonlExporter"],
        "exporters.memory": ["MemoryExporter"],
        "exporters.otel": ["OTelExporter"],
        "exporters.sqlite": ["SqliteExporter"],
        "exporters.store": ["SpanStore"],
        "exporters.trace_jsonl": ["JsonlTraceExporter"],
        "instrumentation.frameworks.lightagent_exporter": ["LightAgentExporter"],
        "recording.context": ["suppress"],
        "recording.free_steps": ["step"],
        "recording.handle": ["Run"],
        "recording.hooks": ["Hook", "HookBlocked", "HookDecision"],
        "recording.runs": [
            "current_run_id",
            "current_scope",
            "current_step",
            "current_trace_carrier",
        ],
        "recording.tools": ["tool"],
        "redaction.processor": ["RedactingSpanProcessor"],
        "runs": ["run"],
        "tracer": ["Tracer"],
        "usage.tokens": ["Usage"],
    }
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'runspan' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"runspan.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
