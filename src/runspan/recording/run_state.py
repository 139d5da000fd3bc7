"""What the steps of one run share."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from opentelemetry.trace import SpanContext

from runspan import conventions as names
from runspan import process
from runspan.budget.ledger import Ledger
from runspan.budget.limits import RunLimits
from runspan.budget.waiting import current_task
from runspan.events.flat import event_type
from runspan.guard import warn_once
from runspan.pipeline.delivery import Pipeline
from runspan.spans import Attributes, Span
from runspan.usage.tokens import Usage
from runspan.usage.totals import Totals

MAX_KEPT_SPANS = 10_000
MAX_GATHERED_SPANS = 1000
"""Of other libraries' spans that are no steps, such as SQL, in one outermost run."""

clients_are_patched = False


class RunState:
    """A run's ids, totals and finished spans, whether runspan or another library began it."""

    ended = False
    is_foreign = False
    """It is another library's span, with no handle, so the run around it keeps its spans too."""
    scope: object = None
    baggage: dict[str, object]
    """From the trace headers of this run, or of one above it."""
    caller: SpanContext | None = None
    """For a run that is not recorded: the span that trace headers name in place of its own."""
    agent: str | None = None
    """Its name, clean."""
    on_event: Callable[[Any, Pipeline], bool] | None = None
    """Gets each event that is emitted in the run, and returns True if it has seen to it."""
    _user: tuple[str, int] | None = None
    """Whose it is, and the task or thread that began it."""
    dropped_spans = 0
    """How many of the oldest `spans` no longer holds."""
    gathered = 0
    """On an outermost run: how many spans that are no steps have started in it."""

    def __init__(
        self,
        run_id: str,
        name: str,
        pipeline: Pipeline | None,
        parent: RunState | None,
        limits: RunLimits | None = None,
    ) -> None:
        self.run_id, self.pipeline, self.parent = run_id, pipeline, parent
        self.root: RunState = parent.root if parent else self
        self.ledger: Ledger = Ledger(run_id, name, limits, parent.ledger if parent else None)
        self.spans: deque[Span] = deque(maxlen=MAX_KEPT_SPANS)
        self.known_secrets: set[str] = parent.known_secrets if parent else set()
        """Values seen under secret names, to be masked wherever else they turn up."""
        self.attributes: Attributes = {names.RUN_ID: run_id}
        """Those that every span of the run has."""
        self.before_end: set[Callable[[], None]] = set()
        """Ends the calls that last no longer than the run."""
        self._sees_clients = clients_are_patched
        self.baggage = {}
        if parent is not None:
            self.scope, self.baggage, self._user = parent.scope, parent.baggage, parent._user
            self.attributes |= parent.attributes | self.attributes
            self.attributes[names.ROOT_RUN_ID] = self.root.run_id
            self.attributes.setdefault(names.RUN_GROUP_ID, self.root.run_id)

    def identify(self, name: str, parent_run_id: str | None = None) -> Attributes:
        """Give the run its clean name. Returns the attributes that make a span this run's."""
        self.agent = name
        attributes: Attributes = {names.OPERATION: names.INVOKE_AGENT, names.AGENT_NAME: name}
        if self.parent is None:
            attributes |= names.OUTERMOST_MARKS
        if parent_run_id := parent_run_id or (self.parent.run_id if self.parent else None):
            attributes[names.PARENT_RUN_ID] = parent_run_id
        return attributes

    def serve(self, user_id: object) -> None:
        self._user = str(user_id), _worker()

    def is_left_by(self, user_id: object) -> bool:
        """Whether a run for this user, starting in a task or thread of this one's, is another's."""
        if user_id is None or self._user is None or self._user[0] == str(user_id):
            return False
        return self._user[1] != _worker()

    def gather(self) -> bool:
        """Whether there is room for one more span that is no step."""
        self.root.gathered += 1
        if self.root.gathered <= MAX_GATHERED_SPANS:
            return True
        warn_once(f"a run keeps {MAX_GATHERED_SPANS:,} spans of other libraries, and no later ones")
        return False

    @property
    def totals(self) -> Totals:
        """Unknown if no model call was recorded, and one would not have been seen."""
        totals = self.ledger.totals
        if totals.llm_calls or self._sees_clients:
            return totals
        return Totals(0, totals.tool_calls, Usage(partial=True), None, True)

    def close(self) -> Attributes:
        """End the run. Returns its totals, for its span."""
        process.run_deferred()
        for end in tuple(self.before_end):
            end()
        self.ended, attributes = True, self.totals.to_attributes()
        self.ledger.close()
        if self.gathered > MAX_GATHERED_SPANS:
            attributes[names.RUN_DROPPED_SPANS] = self.gathered - MAX_GATHERED_SPANS
        return attributes

    def keep(self, span: Span) -> None:
        """Number and keep a span of this run that has just ended."""
        attributes = span.attributes
        if attributes[names.RUN_ID] == self.run_id and event_type(span) is not None:
            attributes.setdefault(names.STEP_INDEX, self.ledger.count_step())
        if len(self.spans) == MAX_KEPT_SPANS:
            self.dropped_spans += 1
        self.spans.append(span)
        if self.is_foreign and self.parent is not None:
            self.parent.keep(span)


def _worker() -> int:
    return id(current_task() or threading.current_thread())
