"""From the lifecycle dialect, as LightAgent and `export_trace()` write it, back to spans."""

import hashlib
import itertools
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import orjson

from runspan import conventions as names
from runspan.events.flat import describe_step, latency_ms, span_kind
from runspan.events.run_content import RunContent
from runspan.redaction.values import Cleaner
from runspan.spans import Attributes, Span, parsed
from runspan.usage.prices import CATALOGUE, PriceBook
from runspan.usage.tokens import Usage, as_dict, as_list, count
from runspan.usage.totals import Totals

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ERROR_CODE = re.compile(r"\[(LA-[A-Z0-9]+)\] ")
_ADVICE = re.compile(r" Action: .*? Details: | Guidance: .*? Details: ", re.DOTALL)
_MAX_ADVICE = 1000
_END_OF_TIME = 2**62
TOOL_STATUSES = {
    "tool_arguments": "invalid_args",
    "tool_guardrail": "denied",
    "tool_execution": names.ERROR,
}
"""By the stage of the `error` event that stands in for a tool's result."""


def to_spans(
    events: Iterable[Mapping[str, Any]],
    *,
    cleaner: Cleaner | None = None,
    prices: PriceBook = CATALOGUE,
    agent_name: str = "agent",
    metadata: Mapping[str, Mapping[str, Any]] | None = None,
    capture_content: bool = False,
) -> list[Span]:
    """Clean spans for the events of any number of runs. `metadata` is by `trace_id`.

    Ids derive from each `trace_id`, so the same events always give the same spans, and a run that
    is converted apart from its parent still names it. Raises `ValueError` for a malformed event.
    """
    given, cleaner = list(events), cleaner or Cleaner()
    known: set[str] = set()
    for _ in range(2):  # an event may give away a secret that an earlier one repeats
        runs: dict[str, _Run] = {}
        for number, event in enumerate(given, 1):
            if not isinstance(event, Mapping) or not isinstance(event.get("type"), str):
                raise ValueError(f"lifecycle event {number} is not an object with a type")
            key, at = str(event.get("trace_id")), _time_ns(event, number)
            if key not in runs:
                details = (metadata or {}).get(key)
                runs[key] = _Run(event, at, cleaner, prices, agent_name, details, known)
            runs[key].read(event["type"], as_dict(event.get("data")), at)
        if not known:
            break
    for run in runs.values():
        run.close()
        if capture_content:
            run.span.attributes |= run.content.attributes(run.span.status)
    _join(runs)
    return [span for run in runs.values() for span in (*run.steps, run.span)]


def _time_ns(event: Mapping[str, Any], number: int) -> int:
    try:
        moment = datetime.fromisoformat(event["timestamp"])
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"lifecycle event {number} has no ISO 8601 timestamp") from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    if not 0 < (time_ns := since // timedelta(microseconds=1) * 1000) < _END_OF_TIME:
        raise ValueError(f"lifecycle event {number} has a time that no span can: {moment}")
    return time_ns


def _latency_ns(data: Mapping[str, Any]) -> int:
    return round(took * 1e6) if (took := latency_ms(data)) < _END_OF_TIME / 1e7 else 0


def _derived_id(seed: str, size: int) -> str:
    return hashlib.blake2b(seed.encode(errors="replace"), digest_size=size).hexdigest()


def error_in(output: object) -> tuple[str, str] | None:
    """The code and message of an error that LightAgent has turned into text."""
    if not isinstance(output, str) or not (code := _ERROR_CODE.match(output)):
        return None
    # The stock advice would push the cause past the point where long text is cut.
    message = output[code.end() :]
    return code[1], _ADVICE.sub(" ", message[:_MAX_ADVICE], count=1) + message[_MAX_ADVICE:]


class _Run:
    def __init__(
        self,
        first: Mapping[str, Any],
        at: int,
        cleaner: Cleaner,
        prices: PriceBook,
        agent_name: str,
        metadata: Mapping[str, Any] | None,
        known: set[str],
    ) -> None:
        self.key, self.cleaner, self._prices = str(first.get("trace_id")), cleaner, prices
        self.parent_key = str(parent) if (parent := first.get("parent_trace_id")) else None
        self._known = known
        self.content = RunContent(cleaner, self._known)
        self._shared: Attributes = {names.RUN_ID: cleaner.unique_identifier(self.key)}
        if (group := first.get("run_group_id")) is not None:
            self._shared[names.RUN_GROUP_ID] = cleaner.name(group)
        agent_name = cleaner.name(as_dict(first.get("data")).get("agent_name") or agent_name)
        attributes = {names.OPERATION: names.INVOKE_AGENT, names.AGENT_NAME: agent_name}
        if self.parent_key:
            attributes[names.PARENT_RUN_ID] = cleaner.unique_identifier(self.parent_key)
        if metadata:
            attributes[names.RUN_METADATA] = orjson.dumps(
                cleaner.value(metadata, known=known)
            ).decode()
        name = f"{names.INVOKE_AGENT} {agent_name}"
        self.span = Span(name, "", _derived_id(self.key, 8), None, at, at, attributes)
        self.steps: list[Span] = []
        self.totals = Totals()
        self._model: Span | None = None
        self._stream: Span | None = None
        self._tools: list[tuple[Mapping[str, Any], Span]] = []
        self._numbers = itertools.count()
        self._ended = False
        self._last_error: tuple[Mapping[str, Any], Span] | None = None

    def read(self, kind: str, data: Mapping[str, Any], at: int) -> None:
        if self._stream is not None:  # its `latency_ms` stops at the response's headers
            self._stream.end_ns, self._stream = max(self._stream.end_ns, at), None
        if not self._ended:
            self.span.end_ns = max(self.span.end_ns, at)
        if kind == "run_start":
            if (user := data.get("user_id")) not in (None, "default_user"):
                self._shared[names.USER_ID] = self.cleaner.name(user)
            self._keep(names.RUN_QUERY, data.get("query"))
        elif kind == "model_request":
            self._request(data, at)
        elif kind == "model_response":
            self._keep(names.RUN_REPLY, data.get("content"))
        elif kind == "tool_call":
            self._call_tool(data, at)
        elif kind == "run_end":
            self._end(data)
        elif kind == "tool_result" and (span := self._take_tool(data, data.get("name"), at)):
            self._finish_tool(span, data.get("output"), data.get("error"), data.get("status"))
        elif kind != "error" or not self._explains_failure(data, at):
            fields = self.cleaner.value(data, known=self._known)
            name, attributes, error = describe_step(self.cleaner.name(kind), fields)
            span = self._add(name, attributes, at)
            span.kind, span.error = span_kind(attributes), error
            self._last_error = (data, span) if kind == "error" else self._last_error

    def _add(self, name: str, attributes: Attributes, at: int) -> Span:
        span_id = _derived_id(f"{self.key}/{next(self._numbers)}", 8)
        self.steps.append(span := Span(name, "", span_id, self.span.span_id, at, at, attributes))
        return span

    def _as_text(self, value: object) -> str:
        cleaned = self.cleaner.value(value, items=200, known=self._known)
        return cleaned if type(cleaned) is str else orjson.dumps(cleaned).decode()

    def _keep(self, attribute: str, value: object) -> None:
        if value is not None:
            self.span.attributes[attribute] = self._as_text(value)
            self.content.keep(attribute, value)

    def _fail(self, span: Span, error_type: object, message: object) -> None:
        code, message = error_in(message) or (None, message)
        span.attributes.setdefault(
            names.ERROR_TYPE, self.cleaner.name(str(error_type or code or "_OTHER"))
        )
        span.error = self._as_text(message or "")

    def _request(self, data: Mapping[str, Any], at: int) -> None:
        name, attributes = names.CHAT, dict[str, Any]({names.OPERATION: names.CHAT})
        usage = Usage.from_dict(data.get("usage")).of_one_call()
        if isinstance(model := data.get("model"), str):
            attributes[names.REQUEST_MODEL] = self.cleaner.identifier(model)
            name = f"{name} {attributes[names.REQUEST_MODEL]}"
        cost = self._prices.cost(usage, None, [model], stated=data.get("cost_usd") or None)
        if cost is not None:
            attributes[names.COST_USD] = cost
        if isinstance(reason := data.get("finish_reason"), str):
            attributes[names.FINISH_REASONS] = (self.cleaner.name(reason),)
        if (messages := count(data.get("message_count"))) is not None:
            attributes[names.MESSAGE_COUNT] = messages
        if tools := as_list(data.get("tools"))[:128]:
            attributes[names.OFFERED_TOOLS] = tuple(map(self.cleaner.name, tools))
        self._model = span = self._add(name, attributes | usage.to_attributes(), at)
        span.kind, span.end_ns = "CLIENT", at + _latency_ns(data)
        failed = data.get("success") is False
        if failed:
            self._fail(span, data.get("error_type"), data.get("error"))
        if data.get("stream") is True:
            span.attributes[names.REQUEST_STREAM] = True
            self._stream = span if usage.partial and not failed else None
        self.totals.llm_calls += 1
        if not failed or usage.total_tokens is not None:
            self.totals.spend(usage, cost)

    def _call_tool(self, data: Mapping[str, Any], at: int) -> None:
        tool, arguments = self.cleaner.name(data.get("name", "")), data.get("arguments") or {}
        attributes = {
            names.OPERATION: names.EXECUTE_TOOL,
            names.TOOL_NAME: tool,
            names.TOOL_ARGUMENTS: self._as_text(parsed(arguments)),
        }
        if call_id := data.get("id"):
            attributes[names.TOOL_CALL_ID] = self.cleaner.unique_identifier(call_id)
        self._tools.append((data, self._add(f"{names.EXECUTE_TOOL} {tool}", attributes, at)))
        self.totals.tool_calls += 1
        if self._model is not None:
            called = self._model.attributes.get(names.CALLED_TOOLS, ())
            self._model.attributes[names.CALLED_TOOLS] = (*called, tool)[:128]

    def _take_tool(self, data: Mapping[str, Any], tool: object, at: int) -> Span | None:
        """End the open call that `data` answers. LightAgent's results carry no id."""
        for index, (call, span) in enumerate(self._tools):
            if call.get("name") == tool and data.get("id") in (None, call.get("id")):
                del self._tools[index]
                span.end_ns = max(span.start_ns, at)
                if took := _latency_ns(data):  # the rest was hooks, or waiting for an approval
                    span.start_ns = max(span.start_ns, span.end_ns - took)
                return span
        return None

    def _finish_tool(self, span: Span, output: object, error: object, status: object) -> None:
        if isinstance(status, str) and status not in (names.SUCCESS, names.ERROR):
            span.attributes[names.STATUS] = self.cleaner.name(status)
        if stated := error_in(output):
            error, output = output, stated[1]
        if output is not None:
            span.attributes[names.TOOL_RESULT] = self._as_text(output)
            if not isinstance(output, str):
                span.attributes[names.RESULT_IS_JSON] = True
        if status in names.FAILED_STATUSES or (error and span.status == names.SUCCESS):
            self._fail(span, None, error if isinstance(error, str) else output)

    def _explains_failure(self, data: Mapping[str, Any], at: int) -> bool:
        """Whether this `error` event is about a call, and so needs no span."""
        stage, message = str(data.get("stage")), data.get("error")
        if stage in TOOL_STATUSES and (span := self._take_tool(data, data.get("tool"), at)):
            self._finish_tool(span, message, message, TOOL_STATUSES[stage])
            return True
        if stage == "model_request" and self._model and self._model.error is not None:
            self._fail(self._model, None, message)
            return True
        return False

    def _end(self, data: Mapping[str, Any]) -> None:
        self._ended = True
        if data.get("success") is not False:
            return
        error, stage = data.get("error"), data.get("stage")
        if self._last_error is not None and self._last_error[0].get("stage") == stage:
            cause, repeated = self._last_error
            self.steps = [span for span in self.steps if span is not repeated]
            self._fail(self.span, cause.get("error_type") or stage, cause.get("error"))
        elif stage == "model_request" and self._model is not None:
            self._fail(self.span, self._model.attributes.get(names.ERROR_TYPE), error)
        else:
            self._fail(self.span, data.get("error_type") or stage, error)

    @cached_property
    def tool_calls(self) -> tuple[list[Span], list[int]]:
        """Once closed: in the order that they ended, with the earliest start from each one on."""
        tools = [span for span in self.steps if names.TOOL_NAME in span.attributes]
        starts = itertools.accumulate((span.start_ns for span in reversed(tools)), min)
        return tools, [*starts][::-1]

    def close(self) -> None:
        unfinished = [span for _, span in self._tools] + [self._stream]
        if not self._ended:
            self.span.end_ns = max(span.end_ns for span in (self.span, *self.steps))
            unfinished.append(self.span)
        for span in filter(None, unfinished):
            span.attributes[names.STATUS] = names.INTERRUPTED
            span.end_ns = max(span.end_ns, self.span.end_ns)
        self.steps.sort(key=lambda span: span.end_ns)
        counted = self.steps if self.span.error is None else [*self.steps, self.span]
        for index, span in enumerate(counted, 1):
            span.attributes[names.STEP_INDEX] = index
        for span in (*self.steps, self.span):
            span.attributes |= self._shared


def _join(runs: dict[str, _Run]) -> None:
    """Put each run in its parent's tree, under the tool call that was open when it began."""
    children: dict[str | None, list[_Run]] = {}
    for run in runs.values():
        children.setdefault(run.parent_key if run.parent_key in runs else None, []).append(run)
    placed: dict[str, tuple[_Run | None, str]] = {}
    # The outermost runs come first; any left over are in a cycle of parents, which is cut.
    for top in (*children.get(None, ()), *runs.values()):
        absent = top.parent_key if top.parent_key not in runs else None
        pending: list[tuple[_Run, _Run | None]] = [(top, None)]
        while pending:
            run, parent = pending.pop()
            if run.key not in placed:
                placed[run.key] = parent, absent or top.key
                pending += [(child, run) for child in children.get(run.key, ())]
    for key, (parent, root) in reversed(placed.items()):
        run = runs[key]
        run.span.attributes |= run.totals.to_attributes()
        if parent is not None:
            parent.totals.include(run.totals)
            run.span.parent_id = _caller(parent, run.span.start_ns).span_id
        elif root != key:
            run.span.parent_id = _derived_id(root, 8)
        else:
            run.span.attributes |= names.OUTERMOST_MARKS
        for span in (*run.steps, run.span):
            span.trace_id = _derived_id(root, 16)
            if root != key:
                span.attributes[names.ROOT_RUN_ID] = run.cleaner.unique_identifier(root)


def _caller(parent: _Run, at: int) -> Span:
    """The first to end of the tool calls that were open then."""
    tools, earliest = parent.tool_calls
    first = bisect_left(tools, at, key=lambda span: span.end_ns)
    if first == len(tools) or earliest[first] > at:
        return parent.span
    return next(tools[n] for n in range(first, len(tools)) if tools[n].start_ns <= at)
