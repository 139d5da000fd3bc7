"""The span of one model call: its limits, attributes, tokens and cost."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

import orjson
from opentelemetry.context import Context

from runspan import conventions as names
from runspan.budget.ledger import Charge
from runspan.guard import contain
from runspan.recording.context import Frame
from runspan.recording.wrapping import Call
from runspan.redaction.values import remember_secret
from runspan.spans import Attributes
from runspan.usage.prices import CATALOGUE, Price
from runspan.usage.tokens import Usage, count
from runspan.wire import content
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

if TYPE_CHECKING:
    from runspan.recording.tracer import Tracer

_MAX_LISTED = 128
_SHORTEST_REAL_KEY = 12  # local servers take placeholders such as "ollama", which are no secret
_UNKNOWN = Charge(Usage(partial=True), None)


class ModelCall(Call):
    """Raises `RunStopped` from its constructor if a limit forbids the call.

    `layered` is for a caller above the SDK, such as litellm or a framework. The first request that
    an SDK then makes inside this step is the same call: it adds what it knows, and no span.
    """

    kind = "CLIENT"
    api_key: object = None
    """The client's key, so that it is masked if an error quotes it, whatever its format."""
    streaming = False
    """Set when the reply is still to be read, so that returning does not end the span."""
    ends_with_inner = False
    """Set on a layer whose stream cannot be followed, where that of the call inside it can."""
    retry_status: int | None = None
    _layer: ModelCall | None = None
    _inner: ModelCall | None = None
    _failed_ns = 0
    _sent_to: str | None = None
    """The model that the call inside this one asked for, as after a fallback."""
    _held: Charge | None = None
    _retries = 0
    _prompt_size = 0

    def __init__(
        self,
        outer: Frame | None,
        exchange: Exchange,
        server: Server,
        *,
        layered: bool = False,
        fields: dict[str, object] | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        """`fields` are added to the call's flat event."""
        super().__init__(outer, tracer)
        self.exchange, self.server, self.layered = exchange, server, layered
        model = exchange.model()
        self.model = model if isinstance(model, str) else None
        self.asked_for_stream = exchange.is_streamed()
        self._requested_under = exchange.requested_under()
        self._captures = self.records and self.tracer is not None and self.tracer.capture_content
        self._estimates = self.run is not None and self.run.ledger.caps_spending
        exchange.keeps_content = self._captures or self._estimates
        if isinstance(outer, ModelCall) and outer.takes_inner_call(exchange):
            if (failed := outer._inner) is not None:
                if self.run is not None:
                    self.run.ledger.enforce_clock()
                outer.retry_status = failed.attributes.get(names.HTTP_STATUS)
                outer.note_retry(failed._failed_ns)
            self._layer, outer._inner = outer, self
        elif self.run is not None:
            self.run.ledger.admit_model_call(self.model, lambda: self._listed_price() is not None)
        self.track()
        try:
            self._describe_request(fields)
        except Exception as error:  # the call is admitted, so it must still be settled
            self.contain("reading a model request", error)
        exchange.request = {}

    def takes_inner_call(self, inner: Exchange) -> bool:
        """A layer's retries are one call; a further request after an answer is another."""
        if not self.layered or self.ended:
            return False
        if (inner.operation == names.EMBEDDINGS) != (self.exchange.operation == names.EMBEDDINGS):
            return False  # as when a semantic cache looks up the prompt
        return self._inner is None or (self._inner.ended and self._inner._failed_ns > 0)

    def _outermost(self) -> ModelCall:
        return self if self._layer is None else self._layer._outermost()

    @property
    def inner_is_open(self) -> bool:
        return self._inner is not None and not self._inner.ended

    def _describe_request(self, fields: dict[str, object] | None) -> None:
        exchange, identifier = self.exchange, self.cleaner.identifier
        settings = exchange.settings()
        exchange.choices_wanted = count(settings.get(names.CHOICE_COUNT)) or 1
        if self.records:
            name = exchange.operation
            attributes = self._plain(settings)
            attributes[names.OPERATION] = name
            if self.model:
                attributes[names.REQUEST_MODEL] = model = identifier(self.model)
                name = f"{name} {model}"
            provider, address, port = self.server
            if provider:
                attributes[names.PROVIDER] = identifier(provider)
            if address:
                attributes[names.SERVER_ADDRESS] = identifier(address)
            if port:
                attributes[names.SERVER_PORT] = port
            if self.asked_for_stream:
                attributes[names.REQUEST_STREAM] = True
            if (messages := exchange.message_count()) is not None:
                attributes[names.MESSAGE_COUNT] = messages
            if tools := exchange.offered_tools():
                attributes[names.OFFERED_TOOLS] = self._texts(tools)
            if fields:
                attributes[names.FIELDS] = orjson.dumps(self.cleaner.value(fields)).decode()
            if self._layer is None:
                self.open(name, attributes)
            else:
                self.attributes = attributes
        if exchange.keeps_content:
            prompt = exchange.prompt()
            if self._estimates:
                self._prompt_size = content.prompt_size(prompt)
                self._hold_for_stream()
            if self._captures and exchange.operation != names.EMBEDDINGS:
                self.attributes |= content.prompt_attributes(
                    prompt, self.cleaner, self.known_secrets
                )

    def _hold_for_stream(self) -> None:
        """A stream may never be finished, so its prompt counts toward caps from the start."""
        if self.asked_for_stream and self._layer is None and self.run is not None:
            tokens, price = content.estimate_tokens(self._prompt_size), self._listed_price()
            cost = price.cost(Usage(tokens, 0)) if price else None
            self._held = Charge(Usage(), None, tokens, cost)
            self.run.ledger.hold(self._held)

    def _plain(self, values: dict[str, Any]) -> Attributes:
        plain: Attributes = {}
        for name, value in values.items():
            kind = type(value)
            if value is None:
                continue
            if kind is str:
                plain[name] = self.cleaner.identifier(value)
            elif (kind is float and math.isfinite(value)) or (kind is int and abs(value) < 2**63):
                plain[name] = float(value) if name in names.FRACTIONAL_SETTINGS else value
            elif kind in (list, tuple) and (texts := self._texts(value)):
                plain[name] = texts
        return plain

    def _texts(self, values: Any) -> tuple[str, ...]:
        name = self.cleaner.name
        return tuple([name(value) for value in values[:_MAX_LISTED] if isinstance(value, str)])

    def otel_context(self) -> Context | None:
        # Only an SDK's own spans could want this parent, and they need a provider.
        return super().otel_context() if self.live is not None else None

    def note_retry(self, waited_from_ns: int) -> None:
        """An attempt failed with `retry_status`, and the SDK has waited since `waited_from_ns`."""
        call = self._outermost()
        details: Attributes = {names.RETRY_WAIT: round((time.time_ns() - waited_from_ns) / 1e9, 3)}
        if self.retry_status is not None:
            details[names.HTTP_STATUS] = self.retry_status
        self.retry_status = None
        call._retries += 1
        call.add_event(names.RETRY_EVENT, details, waited_from_ns)

    def returned(self, result: Any) -> None:
        if not self.streaming:
            self.end()

    def abandon(self) -> None:
        """The caller closed or dropped the stream. That is no interruption after a whole answer."""
        self._end_quietly(None, True, 0)

    def end(
        self, error: BaseException | None = None, *, interrupted: bool = False, end_ns: int = 0
    ) -> None:
        self._catch_up()
        if interrupted and self.streaming and not end_ns:
            interrupted, end_ns = not self._is_complete(), self._last_chunk_ns()
        super().end(error, interrupted=interrupted, end_ns=end_ns)
        if self._layer is not None and self._layer.ends_with_inner:
            self._layer.end(error, interrupted=interrupted, end_ns=end_ns)

    def _catch_up(self) -> None:
        if self._inner is not None:
            self._inner._catch_up()
        while (catch_up := self.exchange.catch_up) is not None:
            self.exchange.catch_up = None
            try:
                catch_up()
            except Exception as error:  # the span must end even so
                contain("reading a model's reply", error)

    def _is_complete(self) -> bool:
        return self.exchange.is_complete or (self._inner is not None and self._inner._is_complete())

    def _last_chunk_ns(self) -> int:
        inner = self._inner._last_chunk_ns() if self._inner else 0
        return max(self.exchange.last_chunk_ns, inner, self.start_ns + 1)

    def record_failure(self, error: BaseException) -> None:
        self._failed_ns = time.time_ns()
        self._remember_key()
        if (status := http_status(error)) is not None:
            self.attributes[names.HTTP_STATUS] = status
        if self._layer is None:
            super().record_failure(error)

    def _remember_key(self) -> None:
        if isinstance(self.api_key, str) and len(self.api_key) >= _SHORTEST_REAL_KEY:
            remember_secret(self._outermost().known_secrets, self.api_key)

    def _absorb(self, inner: ModelCall) -> None:
        self.ends_with_inner = False
        inner.end(interrupted=True)
        self._prompt_size = max(self._prompt_size, inner._prompt_size)
        inner.attributes.pop(names.STATUS, None)
        inner.attributes.pop(names.HTTP_STATUS, None)
        if names.REQUEST_MODEL not in self.attributes and names.REQUEST_MODEL in inner.attributes:
            self.name = f"{inner.exchange.operation} {inner.attributes[names.REQUEST_MODEL]}"
        self.attributes |= inner.attributes | self.attributes
        # The openai SDK says "openai" for any host that it does not know; a layer may know better.
        if not self.server.provider or inner.layered or inner.server.provider != "openai":
            self.server = inner.server if inner.server.provider else self.server
            if names.PROVIDER in inner.attributes:
                self.attributes[names.PROVIDER] = inner.attributes[names.PROVIDER]
        self._sent_to = inner._sent_to or inner.model
        # The wire has the provider's own counts, where a layer may guess or drop them.
        if inner.exchange.usage is not None or not self.exchange.is_complete:
            self.exchange = inner.exchange
            self._requested_under = inner._requested_under

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        if self._inner is not None:
            self._absorb(self._inner)
        exchange = self.exchange
        if exchange.error is not None:
            self._remember_key()
        if self._layer is not None:
            return
        if exchange.usage and self.asked_for_stream and not exchange.finish_reasons:
            # Running totals, cut short.
            exchange.usage.partial |= interrupted or bool(error or exchange.error)
        charge = None
        try:
            refused = names.HTTP_STATUS in self.attributes or exchange.error is not None
            if exchange.usage is not None or exchange.first_output_ns or not refused:
                charge = _UNKNOWN
                charge = self._charge(exchange)
        finally:
            if self.run is not None:
                self.run.ledger.settle(charge, self._held)
        if self.records:
            self._describe_reply(exchange, charge, interrupted)

    def _listed_price(self) -> Price | None:
        book = self.tracer.prices if self.tracer else CATALOGUE
        return book.find(self.server.provider, self.model, conditions=self._requested_under)

    def _charge(self, exchange: Exchange) -> Charge:
        if exchange.from_cache:
            return Charge(Usage(0, 0), 0.0)
        usage = exchange.usage or Usage()
        if usage.input_tokens is None or (
            usage.output_tokens is None and exchange.operation != names.EMBEDDINGS
        ):
            usage.partial = True
        cost: Any = exchange.reported_cost
        if type(cost) not in (int, float) or not 0 <= cost < math.inf:
            cost = None
        if cost is None and not usage.partial:
            book = self.tracer.prices if self.tracer else CATALOGUE
            answered_by = exchange.response_model if type(exchange.response_model) is str else None
            models = [answered_by, self._sent_to, self.model]
            if self.server.provider == "aws.bedrock":  # only the request names the priced region
                models.append(models.pop(0))
            conditions = exchange.billed_under or self._requested_under
            price = book.find(self.server.provider, *models, conditions=conditions)
            cost = price.cost(usage, exchange.billed_units) if price else None
        if not self._estimates or (cost is not None and not usage.partial):
            return Charge(usage, cost)
        guess = Usage(usage.input_tokens, usage.output_tokens)
        if usage.partial:
            guess.input_tokens = usage.input_tokens or content.estimate_tokens(self._prompt_size)
            written = content.estimate_tokens(exchange.output_bytes)
            guess.output_tokens = max(usage.output_tokens or 0, written)
        price = self._listed_price()
        return Charge(usage, cost, guess.total_tokens or 0, price.cost(guess) if price else None)

    def _describe_reply(self, exchange: Exchange, charge: Charge | None, interrupted: bool) -> None:
        attributes, cleaner = self.attributes, self.cleaner
        if charge is not None:
            attributes |= charge.usage.to_attributes()
            if charge.cost_usd is not None:
                attributes[names.COST_USD] = float(charge.cost_usd)
        if type(exchange.response_id) is str and exchange.response_id:
            attributes[names.RESPONSE_ID] = cleaner.unique_identifier(exchange.response_id)
        if type(exchange.response_model) is str and exchange.response_model:
            attributes[names.RESPONSE_MODEL] = cleaner.identifier(exchange.response_model)
        if exchange.details:
            attributes |= self._plain(exchange.details)
        if exchange.error is not None and self.error is None:
            attributes[names.ERROR_TYPE] = cleaner.identifier(exchange.error[0])
            self.error = cleaner.text(exchange.error[1], known=tuple(self.known_secrets))
        reasons = exchange.finish_reasons
        if texts := self._texts([reasons[choice] for choice in sorted(reasons, key=str)]):
            attributes[names.FINISH_REASONS] = texts
        elif interrupted or self.error is not None:
            attributes[names.FINISH_REASONS] = (names.INTERRUPTED if interrupted else names.ERROR,)
        if tools := exchange.called_tools():
            attributes[names.CALLED_TOOLS] = self._texts(tools)
        if self.asked_for_stream and exchange.first_output_ns:
            waited = max(0, exchange.first_output_ns - self.start_ns)
            attributes[names.TIME_TO_FIRST_CHUNK] = waited / 1e9
        if self._retries:
            attributes[names.RETRY_COUNT] = self._retries
        if self._captures and (messages := exchange.output_messages()):
            output = content.messages_json(messages, cleaner, self.known_secrets)
            attributes[names.OUTPUT_MESSAGES] = output


def http_status(error: BaseException) -> int | None:
    """The status of a refused request, wherever the SDK keeps it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        candidates = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        candidates = [getattr(error, "status_code", None), getattr(error, "code", None)]
    return next((code for code in candidates if type(code) is int and 400 <= code < 600), None)
