"""One model call: its admission by the run's limits, its span, and the layers that see it."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import orjson

from runspan import conventions as names
from runspan.budget.ledger import Charge
from runspan.budget.limits import RunStopped
from runspan.guard import contain
from runspan.pipeline.delivery import Pipeline
from runspan.pipeline.ownership import EMITTED, Sighting
from runspan.recording.billing import BilledCall, Vantage
from runspan.recording.context import Frame
from runspan.recording.model_attributes import (
    http_status,
    never_connected,
    reply_attributes,
    request_attributes,
    span_name,
)
from runspan.recording.step import Step
from runspan.redaction.echoes import remember_secret
from runspan.spans import Attributes
from runspan.usage.tokens import ASSUMED_TOKENS, Usage, count
from runspan.wire import content
from runspan.wire.credentials import credentials_in
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

_SILENT_SECONDS = 300
_UNKNOWN = Charge(Usage(partial=True), None, 2 * ASSUMED_TOKENS)


class ModelCall(BilledCall):
    """A call to a model, as one layer sees it.

    The first request made within a layer is the same call. It adds what it knows, and no span.
    """

    kind = "CLIENT"
    sighting: Sighting
    api_key: object = None
    """The client's key, or headers that hold it, to be masked if an error quotes it."""
    retry_status: int | None = None
    failed_ns = 0
    """When its latest attempt failed."""
    inner: ModelCall | None = None
    """The same call, as the next layer down sees it."""
    charge: Charge | None = None
    may_wait = True
    tap: Callable[[], object] = partial(bool)
    """Gives what follows its reply's body, which knows whether that is being read."""

    _layer: ModelCall | None = None
    _ends_with_inner = _forces_tool = False
    _retries = 0

    @classmethod
    def begin(
        cls,
        outer: Frame | None,
        exchange: Exchange,
        server: Server,
        vantage: Vantage = Vantage.WIRE,
        *,
        pipeline: Pipeline | None = None,
        api_key: object = None,
        fields: dict[str, object] | None = None,
        is_over: bool = False,
        start_ns: int = 0,
    ) -> ModelCall | None:
        """Raises `RunStopped` if a limit forbids the call. None if the wire's view is had already.

        `fields` are added to the call's flat event. No limit can refuse a call that `is_over`.
        """
        call = cls(outer, exchange, server, vantage, pipeline)
        call.api_key = api_key
        sighting = Sighting(exchange.operation, call.model, (EMITTED if is_over else "runspan",))
        if not call.admit(sighting, enforce=not is_over):
            return None
        try:
            call._describe_request(fields, start_ns)
        except Exception as error:  # the call is admitted, so it must still be booked
            call.contain("reading a model request", error)
        exchange.request = {}
        return call

    def admit(self, sighting: Sighting, *, enforce: bool) -> bool:
        """Join the layer around this call, or else count it. False if it is on the wire already."""
        layer = self.same_call(sighting)
        if is_request(layer):
            return False
        try:
            if isinstance(layer, ModelCall) and layer.awaits_request:
                self._join(layer, enforce=enforce)
                sighting.span_id, sighting.provider = (
                    layer.sighting.span_id,
                    layer.sighting.provider,
                )
            else:
                # Two calls that each waited within another would wait for each other.
                self.take_ticket(enforce=enforce, may_wait=self.may_wait and not self._is_in_call())
        except RunStopped:
            sighting.refused = True
            self.become_call(sighting)
            raise
        self.become_call(sighting)
        if self._ticket is not None:
            self._ticket.is_claimed = True
        self.track()
        return True

    def _join(self, layer: ModelCall, *, enforce: bool) -> None:
        if (failed := layer.inner) is not None:
            if enforce:
                self.check_retry()
            layer.retry_status = failed.attributes.get(names.HTTP_STATUS)
            layer.note_retry(failed.failed_ns)
        self._layer, layer.inner = layer, self

    def _is_in_call(self) -> bool:
        frame = self.outer if self._estimates else None
        while frame is not None and not (isinstance(frame, ModelCall) and not frame.ended):
            frame = frame.outer or frame.lender
        return frame is not None

    def check_retry(self) -> None:
        """Raise if its run is cancelled or past its deadline, so that it is not retried."""
        if self.run is not None:
            self.run.ledger.check_clock()

    def is_idle(self, unread_seconds: float) -> bool:
        """Whether it is a stream that nobody reads, or has been silent for too long to wait for."""
        if self.inner is not None and not self.inner.ended:
            return self.inner.is_idle(unread_seconds)
        since_ns = self.exchange.last_chunk_ns or self.sighting.start_ns
        is_awaited = not self.streaming or self.is_running or getattr(self.tap(), "reading", False)
        return (time.time_ns() - since_ns) / 1e9 > (
            _SILENT_SECONDS if is_awaited else unread_seconds
        )

    @property
    def awaits_request(self) -> bool:
        """A layer's retries are one call; a further request after an answer is another."""
        return self.inner is None or (self.inner.ended and self.inner.failed_ns > 0)

    def outermost(self) -> ModelCall:
        return self if self._layer is None else self._layer.outermost()

    def follow_inner(self) -> bool:
        """If the request within is a stream still to be read, last as long as it does."""
        if is_open := self.inner is not None and not self.inner.ended:
            self.streaming = self._ends_with_inner = True
        return is_open

    def _describe_request(self, fields: dict[str, object] | None, start_ns: int) -> None:
        exchange, cleaner = self.exchange, self.cleaner
        captures = self.records and self.pipeline is not None and self.pipeline.capture_content
        exchange.keeps_content = captures or self._estimates
        settings = exchange.settings()
        exchange.choices_wanted = count(settings.get(names.CHOICE_COUNT)) or 1
        if names.TOOL_CHOICE in settings:  # a named one is how structured output is asked for
            self._forces_tool = settings[names.TOOL_CHOICE] not in (None, "auto", "required")
        if self.records:
            self.attributes = attributes = request_attributes(
                exchange, settings, self.server, cleaner
            )
            if fields:
                attributes[names.FIELDS] = orjson.dumps(cleaner.value(fields)).decode()
            if self._layer is None:
                self.open(span_name(attributes), attributes, start_ns=start_ns)
        if exchange.keeps_content:
            if self._estimates and self._expected is None:
                self._measure_request()
            if captures and exchange.operation != names.EMBEDDINGS:
                prompt = exchange.prompt()
                self.attributes |= content.prompt_attributes(prompt, cleaner, self.known_secrets)

    def note_retry(self, waited_from_ns: int) -> None:
        """An attempt failed with `retry_status`, and the SDK has waited since `waited_from_ns`."""
        call = self.outermost()
        details: Attributes = {names.RETRY_WAIT: round((time.time_ns() - waited_from_ns) / 1e9, 3)}
        if self.retry_status is not None:
            details[names.HTTP_STATUS] = self.retry_status
        self.retry_status = None
        call._retries += 1
        if call.span is not None:
            call.span.add_event(names.RETRY_EVENT, details, waited_from_ns)

    def end(
        self, error: BaseException | None = None, *, interrupted: bool = False, end_ns: int = 0
    ) -> None:
        self.catch_up()
        if error is None and not (self.ended or names.HTTP_STATUS in self.attributes):
            self.failed_ns = 0
        if interrupted and self.streaming and not end_ns:  # it is none after a whole answer
            interrupted, end_ns = not self._is_complete(), self._last_chunk_ns()
        super().end(error, interrupted=interrupted, end_ns=end_ns)
        if self._layer is not None and self._layer._ends_with_inner:
            self._layer.end(error, interrupted=interrupted, end_ns=end_ns)

    def catch_up(self) -> None:
        if self.inner is not None:
            self.inner.catch_up()
        while (catch_up := self.exchange.catch_up) is not None:
            self.exchange.catch_up = None
            try:
                catch_up()
            except Exception as error:  # the span must end even so
                contain("reading a reply", error)

    def _is_complete(self) -> bool:
        return self.exchange.is_complete or (self.inner is not None and self.inner._is_complete())

    def _last_chunk_ns(self) -> int:
        inner = self.inner._last_chunk_ns() if self.inner else 0
        return max(self.exchange.last_chunk_ns, inner, self.span.start_ns + 1 if self.span else 1)

    def record_failure(self, error: BaseException) -> None:
        self.failed_ns = time.time_ns()
        self._remember_key()
        last_status = self.retry_status if isinstance(error, RunStopped) else None
        if (status := http_status(error) or last_status) is not None:
            self.attributes[names.HTTP_STATUS] = status
        super().record_failure(error)

    def _remember_key(self) -> None:
        for key in credentials_in(self.api_key):
            remember_secret(self.outermost().known_secrets, key)

    def _absorb(self, inner: ModelCall) -> None:
        self._ends_with_inner = False
        inner.end(interrupted=True)
        self._prompt_size = max(self._prompt_size, inner._prompt_size)
        self._most_written = inner._most_written or self._most_written
        self._reasons_unseen |= inner._reasons_unseen
        self._forces_tool |= inner._forces_tool
        self.asked_for_stream |= inner.asked_for_stream and self.vantage is Vantage.FRAMEWORK
        told = inner.attributes
        told.pop(names.STATUS, None)
        told.pop(names.HTTP_STATUS, None)
        defers = self.vantage is Vantage.FRAMEWORK
        self.attributes |= told if defers else told | self.attributes
        if self.span is not None and names.OPERATION in self.attributes:
            self.span.name = span_name(self.attributes)
        # The openai SDK says "openai" for any host that it does not know; a client may know better.
        is_guess = inner.vantage is Vantage.WIRE and inner.server.provider == "openai"
        if inner.server.provider and (defers or not (is_guess and self.server.provider)):
            self.server = inner.server
            if names.PROVIDER in told:
                self.attributes[names.PROVIDER] = told[names.PROVIDER]
        self._sent_to = inner._sent_to or inner.model
        # The wire has the provider's own counts, where a layer may guess or drop them.
        if inner.exchange.usage is not None or not self.exchange.is_complete:
            if defers and self.exchange.reported_cost is not None:  # as the user has stated it
                inner.exchange.reported_cost = self.exchange.reported_cost
            self.exchange, self._requested_under = inner.exchange, inner._requested_under

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        if self.inner is not None:
            self._absorb(self.inner)
        exchange, sighting = self.exchange, self.sighting
        sighting.response_id = exchange.response_id
        sighting.alias = model if type(model := exchange.response_model) is str else None
        sighting.output_tokens = exchange.usage.output_tokens if exchange.usage else None
        if exchange.error is not None:
            self._remember_key()
        if self._layer is not None:
            return
        if exchange.usage and self.asked_for_stream and not exchange.finish_reasons:
            # Running totals, cut short.
            exchange.usage.partial |= interrupted or bool(error or exchange.error)
        try:
            refused = names.HTTP_STATUS in self.attributes or exchange.error is not None
            refused |= error is not None and never_connected(error)
            has_counts = exchange.usage is not None and exchange.usage.total_tokens is not None
            if has_counts or exchange.first_output_ns or not refused:
                self.charge = _UNKNOWN
                self.charge = self._charge(exchange)
                sighting.is_priced = self.charge.cost_usd is not None
        finally:
            self._book(self.charge)
        if self.run is not None and self.run.ledger.limited and self._tools_may_go_unseen():
            self.run.ledger.note_tools_asked(len(exchange.called_tools()))
        if self.span is not None:
            self._describe_reply(exchange, interrupted)

    def _tools_may_go_unseen(self) -> bool:
        """A framework that we trace shows its own, and asks for others that are only answers."""
        frame = self.outer
        while frame and (above := frame.outer or frame.lender) and above.run is self.run:
            frame = above
        by_framework = isinstance(frame, Step) and (frame.by_framework or frame.is_foreign)
        return not (by_framework or self._forces_tool)

    def _describe_reply(self, exchange: Exchange, interrupted: bool) -> None:
        attributes, span, pipeline = self.attributes, self.span, self.pipeline
        assert span is not None and pipeline is not None
        if (charge := self.charge) is not None:
            attributes |= charge.usage.to_attributes()
            if charge.cost_usd is not None:
                attributes[names.COST_USD] = attributes[names.BACKEND_COST] = float(charge.cost_usd)
        attributes |= reply_attributes(exchange, self.cleaner)
        if exchange.error is not None:
            self.fail(*exchange.error)
        ending = names.INTERRUPTED if interrupted else "stop" if span.error is None else names.ERROR
        if ending != "stop":
            attributes.setdefault(names.FINISH_REASONS, (ending,))
        if self.asked_for_stream and exchange.first_output_ns:
            waited = max(0, exchange.first_output_ns - span.start_ns)
            attributes[names.TIME_TO_FIRST_CHUNK] = waited / 1e9
        if self._retries:
            attributes[names.RETRY_COUNT] = self._retries
        if pipeline.capture_content and (messages := exchange.output_messages()):
            for message in messages:  # Phoenix drops one that has no reason
                message["finish_reason"] = message["finish_reason"] or ending
            output = content.messages_json(messages, self.cleaner, self.known_secrets)
            attributes[names.OUTPUT_MESSAGES] = output


def is_request(step: object) -> bool:
    """Whether `step` is a request that is being made."""
    return isinstance(step, ModelCall) and step.vantage is Vantage.WIRE and not step.ended
