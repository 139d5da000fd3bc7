"""What a finished span adds to the metrics, and under which labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from runspan import conventions as names
from runspan.guard import warn_once
from runspan.spans import Attributes, Span

MAX_VALUES_OF_A_LABEL = 200
MAX_LABEL_SETS = 2000
_OTHER = "_OTHER"


class Instrument(NamedTuple):
    name: str
    unit: str
    description: str
    bounds: tuple[float, ...] | None
    """The histogram's buckets, as the GenAI conventions advise; None for a counter."""


_SECONDS = tuple(0.01 * 2**n for n in range(14))
_RUN_SECONDS = tuple(0.1 * 2**n for n in range(13))
_POWERS_OF_FOUR = tuple(4**n for n in range(14))

MODEL_DURATION = Instrument(names.CLIENT_DURATION_METRIC, "s", "Model call duration.", _SECONDS)
FIRST_CHUNK = Instrument(
    names.CLIENT_FIRST_CHUNK_METRIC, "s", "Time to a stream's first output.", _SECONDS
)
TOKENS = Instrument(names.CLIENT_TOKENS_METRIC, "{token}", "Tokens in a call.", _POWERS_OF_FOUR)
COST = Instrument(names.COST_METRIC, "{USD}", "Cost of the calls that have a price.", None)
TOOL_DURATION = Instrument(names.TOOL_DURATION_METRIC, "s", "Tool call duration.", _SECONDS)
RUN_DURATION = Instrument(names.RUN_DURATION_METRIC, "s", "Run duration.", _RUN_SECONDS)
INSTRUMENTS = (MODEL_DURATION, FIRST_CHUNK, TOKENS, COST, TOOL_DURATION, RUN_DURATION)


class _Shape(NamedTuple):
    duration: Instrument
    labels: tuple[str, ...]
    figures: tuple[tuple[str, Instrument, Attributes], ...] = ()
    """The attribute that holds each further figure, its instrument, and its own labels."""


_MODEL_CALL = _Shape(
    MODEL_DURATION,
    (
        *(names.OPERATION, names.PROVIDER, names.REQUEST_MODEL, names.RESPONSE_MODEL),
        *(names.SERVER_ADDRESS, names.SERVER_PORT),
    ),
    (
        (names.INPUT_TOKENS, TOKENS, {names.TOKEN_TYPE: "input"}),
        (names.OUTPUT_TOKENS, TOKENS, {names.TOKEN_TYPE: "output"}),
        (names.TIME_TO_FIRST_CHUNK, FIRST_CHUNK, {}),
        (names.COST_USD, COST, {}),
    ),
)
_SHAPES: dict[Any, _Shape] = dict.fromkeys(names.MODEL_OPERATIONS, _MODEL_CALL) | {
    names.EXECUTE_TOOL: _Shape(TOOL_DURATION, (names.OPERATION, names.TOOL_NAME)),
    names.INVOKE_AGENT: _Shape(RUN_DURATION, (names.OPERATION,)),
}


Series = Callable[[float], None]
"""Records one measurement, under an instrument and labels that are already chosen."""
_Row = tuple[Series, list[tuple[str, Series]]]


class Meter(ABC):
    """Sorts spans into a bounded number of series. Subclasses say what a series is."""

    is_shared = False
    """It records into the application's meter provider, as other libraries do."""

    def __init__(self) -> None:
        self._rows: dict[tuple[Any, ...], _Row] = {}
        self._values_seen: dict[str, set[object]] = {}

    @abstractmethod
    def new_series(self, instrument: Instrument, labels: Attributes) -> Series: ...

    @abstractmethod
    def begin_flush(self, timeout: float) -> Callable[[], bool]:
        """Start to export. The result waits for what is left of `timeout`, and gives success."""

    def prepare(self, user: object) -> None:  # noqa: B027
        """Called as a tracer's outermost span starts: its end may be too late to start a thread."""

    def release(self, user: object) -> Callable[[], object]:
        """Like `begin_flush`, for a tracer that is being closed."""
        return lambda: None

    def measure(self, span: Span, agent: str | None) -> None:
        get: Callable[..., Any] = span.attributes.get
        if (shape := _SHAPES.get(get(names.OPERATION))) is None:
            return
        error = None if span.error is None else get(names.ERROR_TYPE, _OTHER)
        key = (agent, error, *map(get, shape.labels))
        record_duration, figures = self._rows.get(key) or self._find_row(shape, key)
        record_duration((span.end_ns - span.start_ns) / 1e9)
        for attribute, record in figures:
            if type(value := get(attribute)) in (int, float) and 0 <= value < math.inf:
                record(value)

    def _find_row(self, shape: _Shape, key: tuple[Any, ...]) -> _Row:
        label_names = (names.AGENT_NAME, names.ERROR_TYPE, *shape.labels)
        key = tuple(map(self._bounded, label_names, key))
        if key not in self._rows and len(self._rows) >= MAX_LABEL_SETS:
            warn_once(f"metrics have {MAX_LABEL_SETS} sets of labels; new ones count as {_OTHER}")
            # The operation and whether it failed are kept, so that totals and rates stay right.
            _, error, operation, *rest = key
            key = (_OTHER, error and _OTHER, operation, *[None] * len(rest))
        if key not in self._rows:
            pairs = zip(label_names, key, strict=True)
            labels = {name: value for name, value in pairs if value is not None}
            duration = self.new_series(shape.duration, labels)
            figures = [
                (attribute, self.new_series(instrument, labels | own_labels))
                for attribute, instrument, own_labels in shape.figures
            ]
            self._rows[key] = duration, figures
        return self._rows[key]

    def _bounded(self, label: str, value: object) -> object:
        seen = self._values_seen.setdefault(label, set())
        if value is None or value in seen:
            return value
        if len(seen) < MAX_VALUES_OF_A_LABEL:
            seen.add(value)
            return value
        warn_once(f"{label} has {MAX_VALUES_OF_A_LABEL} values; metrics count new ones as {_OTHER}")
        return _OTHER
