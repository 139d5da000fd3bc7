"""What one model call is charged, and what counts toward caps while that is unknown."""

import re
from enum import Enum

from runspan import conventions as names
from runspan.budget.amounts import NOTHING, Amount
from runspan.budget.ledger import Charge, Unpriced
from runspan.budget.ticket import Ticket
from runspan.guard import warn_once
from runspan.pipeline.delivery import Pipeline
from runspan.recording.admission import granted_ticket
from runspan.recording.context import Frame
from runspan.recording.step import Step
from runspan.usage.prices import CATALOGUE, Price, stated_sum
from runspan.usage.tokens import ASSUMED_TOKENS, Usage, count
from runspan.usage.units import Conditions, Units, replace_tokens
from runspan.wire import content
from runspan.wire.exchange import BYTES_PER_TOKEN, Exchange
from runspan.wire.hosts import Server

_UNPRICED = (
    "another tracer reports a call to {!r}, which has no known price and so cannot count toward "
    "max_cost_usd; give one with runspan.init(prices=...)"
)
# Tokens that are reserved, or counted, where the request or the reply does not tell.
_UNSTATED_OUTPUT = 16_384
_UNSEEN_INPUT = 32_768
_UNSEEN_REASONING = 4096
_UNFORESEEN_COST = 0.25
"""Dollars, for a call that is billed by the second or the page."""
_OWN_TOOLS = ("function", "custom")
_REASONS = re.compile(r"(.*/)?(o\d|gpt-[5-9]|gemini-(2\.5|[3-9])|grok-[4-9])")
_MAX_MODELS = 1000
_excess: dict[str | None, Amount] = {}
"""By model: how far its recent calls have gone past what was expected of them."""


class Vantage(Enum):
    """How closely a call is seen. Where several layers see it, the closest is believed."""

    WIRE = "an SDK's request and the provider's own reply"
    CLIENT = "a client above the SDK, which knows its provider and settings"
    FRAMEWORK = "a framework or the user's code, which may only guess at them"
    REPORT = "another tracer's span, once the call is over"


class BilledCall(Step):
    """The part of a model call that deals in tokens and dollars."""

    _sent_to: str | None = None
    """The model that the call inside this one asked for, as after a fallback."""
    _ticket: Ticket | None = None
    _expected: Amount | None = None
    _prompt_size = 0
    _most_written: int | None = None
    _has_unseen_input = _reasons_unseen = False

    def __init__(
        self,
        outer: Frame | None,
        exchange: Exchange,
        server: Server,
        vantage: Vantage,
        pipeline: Pipeline | None = None,
    ) -> None:
        super().__init__(outer, pipeline)
        self.exchange, self.server, self.vantage = exchange, server, vantage
        self.model = model if isinstance(model := exchange.model(), str) else None
        self.asked_for_stream = exchange.is_streamed()
        self._requested_under = exchange.requested_under()
        self._prices = self.pipeline.prices if self.pipeline else CATALOGUE
        self._estimates = self.run is not None and self.run.ledger.caps_spending
        if self.run is not None and names.CONVERSATION_ID in self.run.attributes:
            exchange.in_named_conversation = True

    def take_stated(self, usage: Usage, total_tokens: int = 0) -> None:
        """Take counts that were stated for a call whose text we never saw."""
        exchange, read, written = self.exchange, usage.input_tokens, usage.output_tokens
        exchange.usage, exchange.finished = usage, True
        least = total_tokens - (ASSUMED_TOKENS if read is None else read)
        self._prompt_size = ASSUMED_TOKENS * BYTES_PER_TOKEN
        exchange.output_bytes = max(least, ASSUMED_TOKENS * (written is None)) * BYTES_PER_TOKEN

    @property
    def needs_usage(self) -> bool:
        """Whether a token or cost cap rests on what it spends."""
        if not self._estimates or self.run is None:
            return False
        limits = [each.limits for each in self.run.ledger.chain() if each.limits is not None]
        caps = [cap for each in limits for cap in each.holders]
        return any((cap.max_tokens, cap.max_cost_usd) != (None, None) for cap in caps)

    def take_ticket(self, *, enforce: bool, may_wait: bool) -> None:
        """Count the call toward its run. Raises `RunStopped`, or `MustWait` for its turn."""
        if self.run is None:
            return
        if (granted := granted_ticket.get()) is not None and granted.call is not None:
            granted_ticket.set(None)
            self._ticket, granted.call = granted, self
            self.most()
            return
        ticket = Ticket(self.run.ledger, self)
        if enforce:
            ticket.admit(may_wait=may_wait)
        else:
            ticket.count()
        self._ticket = ticket

    def most(self) -> Amount:
        """What is reserved for it: more than it is likely to spend, and seldom less."""
        try:
            self._measure_request()
        except Exception as error:
            self.contain("reading a model request", error)
        read = self._prompt_size // 2 + ASSUMED_TOKENS + _UNSEEN_INPUT * self._has_unseen_input
        written = (self._most_written or _UNSTATED_OUTPUT) * self.exchange.choices_wanted
        if self.exchange.operation in (names.EMBEDDINGS, names.RERANK):
            written = 0
        cost = self._estimate(Usage(read, written))
        self._expected = Amount(read + written, _UNFORESEEN_COST if cost is None else cost)
        return self._expected.plus(_excess.get(self.model, NOTHING))

    def _measure_request(self) -> None:
        exchange = self.exchange
        settings, prompt = exchange.settings(), exchange.prompt()
        self._prompt_size = content.prompt_size(prompt)
        self._most_written = count(settings.get(names.MAX_TOKENS))
        exchange.choices_wanted = count(settings.get(names.CHOICE_COUNT)) or 1
        self._has_unseen_input = (
            any(map(settings.get, (names.PREVIOUS_RESPONSE_ID, names.CONVERSATION_ID)))
            or any(tool["type"] not in _OWN_TOOLS for tool in prompt.tools or ())
            or any("modality" in part for each in prompt.messages for part in each["parts"])
        )
        effort = settings.get(names.REASONING_LEVEL)
        self._reasons_unseen = effort != "none" and bool(effort or _REASONS.match(self.model or ""))

    def idle_amount(self) -> Amount:
        """What it counts for while it is open and nobody waits for it."""
        sizes = self._prompt_size, self.exchange.output_bytes
        usage = Usage(*map(content.estimate_tokens, sizes))  # type: ignore[arg-type]
        return Amount(usage.total_tokens or 0, self._estimate(usage) or 0.0)

    def hold_cost_so_far(self) -> None:
        """Count toward caps what an open call has come to, since it may last for hours."""
        if self._ticket is not None and self._estimates:
            self._ticket.hold(self._charge(self.exchange).amount)

    def _book(self, charge: Charge | None) -> None:
        if self._ticket is not None:
            self._ticket.book(charge)
        if charge is not None and self._expected is not None:
            # What a request does not show, such as a server's own prompt, is there next time too.
            before = _excess.pop(self.model, NOTHING)
            tokens, cost = charge.amount.plus(self._expected, -1)
            excess = Amount(max(tokens, before.tokens * 9 // 10), max(cost, before.cost * 0.9))
            if (excess.tokens or excess.cost > 1e-9) and len(_excess) < _MAX_MODELS:
                _excess[self.model] = excess

    def is_idle(self, unread_seconds: float) -> bool:
        raise NotImplementedError

    def _price(self, conditions: Conditions, *models: str | None) -> Price | None:
        operation, server = self.exchange.operation, self.server
        if not self.exchange.is_metered:
            return self._prices.find_per_call(*models, operation)
        price = self._prices.find(
            server.provider, *models, conditions=conditions, address=server.address
        )
        return price or (None if self.model else self._prices.find_per_call(operation))

    def listed_price(self) -> Price | Unpriced:
        """The price as far as the request tells, or else what the user would have to give."""
        model, is_metered = self.model, self.exchange.is_metered
        price = self._price(self._requested_under, model)
        if price is None and self.vantage is Vantage.FRAMEWORK and model and is_metered:
            # Before the request, a framework knows a class or a prefix, not the provider.
            price = self._prices.find(None, model.rpartition("/")[2])
        if price is not None:
            return price
        # A fee under the name of a model that has a price would apply to its other calls too.
        if model is None or (not is_metered and self._prices.find(self.server.provider, model)):
            return Unpriced(self.exchange.operation, is_metered)
        return Unpriced(model, is_metered)

    def _estimate(self, usage: Usage, units: Units | None = None) -> float | None:
        price = self.listed_price()
        return price.reckon(usage, units)[0] if isinstance(price, Price) else None

    def _charge(self, exchange: Exchange) -> Charge:
        if exchange.from_cache:
            return Charge(Usage(0, 0), 0.0)
        usage = (exchange.usage or Usage()).of_one_call(exchange.operation)
        answered = exchange.response_model if type(exchange.response_model) is str else None
        models, server = [answered, self._sent_to, self.model], self.server
        if server.provider == "aws.bedrock":  # only the request names the priced region
            models.append(models.pop(0))
        units, conditions = exchange.billed_units, exchange.billed_under or self._requested_under
        if units and usage.total_tokens is None and self._spent_no_tokens(units, models):
            usage = Usage(0, 0)
        priced, is_whole = stated_sum(exchange.reported_cost), True
        if priced is None:
            price = self._price(conditions, *models)

            def find(model: str) -> Price | None:
                return price if model in models else self._price(conditions, model)

            priced, is_whole = price.reckon(usage, units, find) if price else (None, False)
        cost = priced if is_whole else None
        if self.vantage is Vantage.REPORT:  # it may be a free, local model: guess at nothing
            if priced is None and self._estimates and usage.total_tokens:
                warn_once(_UNPRICED.format(self.cleaner.identifier(self.model or "unnamed")))
            return Charge(usage, cost, 0, priced or 0.0)
        if not self._estimates or (priced is not None and not usage.partial):
            return Charge(usage, cost, 0, priced)
        guess = Usage(usage.input_tokens, usage.output_tokens)
        if usage.partial:
            guess.input_tokens = usage.input_tokens or content.estimate_tokens(self._prompt_size)
            guess.output_tokens = max(usage.output_tokens or 0, self._guess_output(exchange))
        return Charge(usage, cost, guess.total_tokens or 0, self._estimate(guess, units))

    def _guess_output(self, exchange: Exchange) -> int:
        seen, most = content.estimate_tokens(exchange.output_bytes), self._most_written
        if most and self.asked_for_stream and exchange.is_complete and exchange.error is None:
            return max(seen, most * exchange.choices_wanted)
        return seen + min(most or _UNSEEN_REASONING, _UNSEEN_REASONING) * self._reasons_unseen

    def _spent_no_tokens(self, units: Units, models: list[str | None]) -> bool:
        """For a reply without counts, which a model that is billed by tokens has only left out."""
        prices = [book.find(self.server.provider, *models) for book in (self._prices, CATALOGUE)]
        by_tokens = any(price and price.by_tokens for price in prices)
        return self.exchange.is_metered and replace_tokens(units) and not by_tokens
