"""One run as a tree of spans, with its findings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from runspan import conventions as names
from runspan.devtools.findings import examine
from runspan.devtools.masking import mask_name, quote, quote_pairs
from runspan.devtools.outcomes import Finding
from runspan.devtools.summary import RunSummary, spending
from runspan.events.flat import Event, to_event
from runspan.spans import Span
from runspan.usage.tokens import Usage, count

_BRIEF_LEN = 160
MAX_NESTING = 64
PRUNED = "runspan.pruned"
"""Set, as it is read, on a span whose tree has lost others to the store's size limit."""
_KINDS = {
    names.LLM_CALL: "model",
    names.TOOL_CALL: "tool",
    "rag_retrieve": "retrieval",
    "memory_search": "retrieval",
}
_SUBJECTS = ("db.query.text", "db.statement", "url.full", "http.url")
_ENDINGS = {"stop": "answers", "tool_calls": "calls tools"}
_BOOKKEEPING = frozenset(
    {"type", "run_id", "root_run_id", "step_index", "latency_ms", "timestamp"}
    | {"otel_trace_id", "span_id", "parent_span_id"}
)


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A span in its tree."""

    span: Span
    event: Event | None = None
    """The step as a flat event. None for a run that did not fail, or another library's span."""
    run_id: str | None = None
    state: str = "ended"
    """As `RunSummary.state`. A run whose own span is missing has a stand-in."""
    parent: Node | None = None
    children: list[Node] = field(default_factory=list)
    depth: int = 0
    findings: list[Finding] = field(default_factory=list)
    request: str | None = None
    """For an outermost run: the name of the span around it, if the source has that."""

    @property
    def kind(self) -> str:
        """`run`, `model`, `tool`, `retrieval`, any other `step`, or another library's `span`."""
        if self.span.is_run:
            return "run"
        return "span" if self.event is None else _KINDS.get(self.event["type"], "step")

    @property
    def label(self) -> str:
        """The agent, model or tool, or else the type of step."""
        if self.span.is_run:
            nameless = "(no run)" if self.state == "no_run" else "run"
            return mask_name(self.span.attributes.get(names.AGENT_NAME)) or nameless
        if self.event is None:
            return self.span.name
        if self.kind == "step" or self.span.attributes.get(names.OPERATION) in names.OTHER_CALLS:
            return self.span.name
        subject = {"model": "model", "tool": "tool"}.get(self.kind, "type")
        return mask_name(self.event.get(subject)) or str(self.event["type"])

    @property
    def step_index(self) -> int | None:
        return None if self.event is None else self.event["step_index"]

    @property
    def fields(self) -> Event:
        """What the step says of itself, without ids and times."""
        return {key: value for key, value in (self.event or {}).items() if key not in _BOOKKEEPING}

    @property
    def spent(self) -> tuple[int | None, float | None]:
        """A model call's tokens and cost."""
        return spending(self.event) if self.event and self.kind == "model" else (None, None)

    @property
    def detail(self) -> str:
        """The step in a few words: what was asked, and what came back."""
        fields, get = self.fields, self.span.attributes.get
        if self.kind == "run":
            return _brief(get(names.RUN_QUERY, ""))
        if self.kind == "span":
            repeats = "counted once, elsewhere" if get(names.COUNTED_BY) else ""
            return _brief(self.span.error or next(filter(None, map(get, _SUBJECTS)), repeats))
        if self.kind == "model":
            called = get(names.CALLED_TOOLS)
            if isinstance(called, list | tuple):
                return "calls " + ", ".join(map(_brief, called[:8]))
            reason = fields.get("finish_reason")
            return _ENDINGS.get(str(reason)) or _brief(reason or "")
        if self.kind == "tool":
            asked, result = _pairs(fields.get("params")), fields.get("result")
            if result is None or self.span.error is not None:
                return asked
            return f"{asked} → {_brief(result)}".lstrip()
        if self.kind == "retrieval" and (hits := count(fields.get("hits"))) is not None:
            return f"{_brief(fields.get('query') or '')} → {hits} hit{'s' * (hits != 1)}".lstrip()
        if self.span.name.endswith(f" {fields.get('name')}"):
            fields.pop("name", None)
        return _pairs(fields)

    def walk(self) -> Iterator[Node]:
        """This node and all beneath it, each parent before its children."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)

    def runs(self) -> Iterator[Node]:
        """This run and those nested in it, to MAX_NESTING levels: each costs a walk to total."""
        waiting = [(self, 0)]
        while waiting:
            node, level = waiting.pop()
            if node.span.is_run:
                level += 1
                yield node
            if level < MAX_NESTING:
                waiting += [(child, level) for child in reversed(node.children)]

    def __repr__(self) -> str:
        return f"<Node {self.kind} {self.label!r}>"


def _brief(value: object) -> str:
    return quote(value, _BRIEF_LEN)


def _pairs(fields: object) -> str:
    if not isinstance(fields, dict):
        return "" if fields is None else _brief(fields)
    return quote_pairs(list(fields.items())[:8], _BRIEF_LEN)


def event_of(span: Span) -> Event | None:
    """The span's flat event, with what else the findings need to know of it."""
    event = to_event(span)
    if event is None:
        return None
    attributes = span.attributes
    event["span_id"] = span.span_id
    if type(event["type"]) is not str:
        event["type"] = span.name
    if span.status != names.SUCCESS and not span.is_run:
        event.setdefault("status", span.status)
    for key, name in (("http_status", names.HTTP_STATUS), ("retries", names.RETRY_COUNT)):
        if name in attributes:
            event.setdefault(key, attributes[name])
    if event["type"] == names.TOOL_CALL and names.STEP_TYPE not in attributes:
        if names.TOOL_ARGUMENTS not in attributes:  # not captured, which is not the same as none
            event["params"] = None
    if event["type"] == "rag_retrieve" and attributes.get(names.RETRIEVAL_DOCUMENTS) in (
        "[]",
        [],
        (),
    ):
        event.setdefault("hits", 0)
    return event


@dataclass(slots=True)
class TraceRun(RunSummary):
    nodes: list[Node] = field(default_factory=list)
    """The whole tree, each parent before its children. The first is the run itself."""
    steps: list[Node] = field(default_factory=list)
    """The nodes that are steps, nested runs' included, in the order that they ended."""

    @classmethod
    def of(cls, root: Node) -> TraceRun:
        nodes = list(root.walk())
        root.depth = 0
        for node in nodes:
            node.findings = []
            for child in node.children:
                child.depth = node.depth + 1
        steps = sorted((node for node in nodes if node.event is not None), key=end_order)
        events = [node.event for node in steps if node.event is not None]
        span, get = root.span, root.span.attributes.get
        failure = root.event
        if root.state == "no_run" and events and events[-1].get("status") == names.ERROR:
            failure = events[-1]
        run = cls(root.run_id or "", examine(events, failure), nodes=nodes, steps=steps)
        for finding in run.findings:
            steps[finding.position].findings.append(finding)
        run.add_up(events)
        run._take_stated_totals(span)
        run.status = "ok" if failure is None else "error"
        run.state = names.INTERRUPTED if span.status == names.INTERRUPTED else root.state
        if PRUNED in nodes[-1].span.attributes or get(PRUNED):  # a stand-in has no mark
            run.usage_partial = run.cost_partial = True
            run.state = run.state if run.state == "no_run" else "partial"
        run.agent = mask_name(get(names.AGENT_NAME))
        run.query = quote(get(names.RUN_QUERY)) if get(names.RUN_QUERY) else None
        run.parent_run_id = root.parent.run_id if root.parent else get(names.PARENT_RUN_ID)
        run.start_ns, run.duration_ms = span.start_ns or None, span.duration_ms
        return run

    def _take_stated_totals(self, span: Span) -> None:
        """A run's own totals also cover calls that left no span, as under `suppress()`."""
        get = span.attributes.get
        if (tokens := count(get(names.RUN_TOTAL_TOKENS))) is not None:
            if tokens > (self.total_tokens or 0):
                self.total_tokens, self.usage_partial = tokens, bool(get(names.RUN_USAGE_PARTIAL))
                self.cost_usd = spending({"cost_usd": get(names.RUN_COST_USD)})[1]
                self.cost_partial = bool(get(names.RUN_COST_PARTIAL)) or self.cost_usd is None
        elif not self.llm_calls and (tokens := Usage.from_attributes(span.attributes).total_tokens):
            self.total_tokens, self.cost_usd, self.cost_partial = tokens, None, True

    @property
    def root(self) -> Node:
        return self.nodes[0]

    @property
    def spans(self) -> list[Span]:
        """The spans that the source really has, without stand-ins for missing runs."""
        return [node.span for node in self.nodes if node.state == "ended"]

    def summary(self) -> RunSummary:
        return RunSummary(*[getattr(self, name) for name in RunSummary.__dataclass_fields__])

    def to_dict(self) -> dict[str, Any]:
        return self.to_dict_without_nodes() | {"nodes": list(self.node_dicts())}

    def node_dicts(self) -> Iterator[dict[str, Any]]:
        return map(self._node_to_dict, self.nodes)

    def to_dict_without_nodes(self) -> dict[str, Any]:
        first = self.first_bad
        return RunSummary.to_dict(self) | {
            "otel_trace_id": self.root.span.trace_id or None,
            "findings": [finding.to_dict() for finding in self.findings],
            "first_bad": next((n for n, each in enumerate(self.findings) if each is first), None),
        }

    def _node_to_dict(self, node: Node) -> dict[str, Any]:
        span, origin = node.span, self.root.span.start_ns
        tokens, cost = node.spent
        return {
            "span_id": span.span_id,
            "parent_id": node.parent.span.span_id if node.parent and node.depth else None,
            "depth": node.depth,
            "kind": node.kind,
            "label": node.label,
            "detail": node.detail,
            "name": span.name,
            "run_id": node.run_id,
            "step_index": node.step_index,
            "offset_ms": round((span.start_ns - origin) / 1e6, 3),
            "duration_ms": round(span.duration_ms, 3),
            "status": span.status,
            "state": node.state,
            "error": span.error,
            "total_tokens": tokens,
            "cost_usd": cost,
            "fields": node.fields,
            "attributes": {k: v for k, v in span.attributes.items() if k != names.FIELDS},
            "events": [
                {"name": name, "offset_ms": round((at - origin) / 1e6, 3), "attributes": details}
                for name, at, details in span.events
            ],
        }

    def __repr__(self) -> str:
        return f"<TraceRun {self.run_id} {self.status}, {len(self.steps)} steps>"


def end_order(node: Node) -> tuple[int, bool]:
    return node.span.end_ns, node.span.is_run
