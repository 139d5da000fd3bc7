"""A model call that goes on at the provider after its request, and the requests that follow it up.

Such a call stays open until a fetch shows its answer or its run ends. If the answer is fetched
only later, or by another process, that fetch records it as a call.
"""

from __future__ import annotations

import weakref

from runspan import conventions as names
from runspan.pipeline.ownership import Sighting
from runspan.recording.model_attributes import reply_attributes
from runspan.recording.model_call import ModelCall, is_request
from runspan.wire.background import BackgroundResponse, FetchedResponse
from runspan.wire.exchange import Exchange

_MAX_REMEMBERED = 10_000
_responses: dict[str, weakref.ref[ModelCall] | bool] = {}
"""By id: the call that began it, or else whether its usage has been counted."""


def call_class(exchange: Exchange) -> type[ModelCall]:
    if not isinstance(exchange, BackgroundResponse):
        return ModelCall
    return _Fetch if isinstance(exchange, FetchedResponse) else _BackgroundCall


def _remember(response_id: object, state: weakref.ref[ModelCall] | bool) -> None:
    if isinstance(response_id, str):
        _responses[response_id] = state
        if len(_responses) > _MAX_REMEMBERED:
            _responses.pop(next(iter(_responses)), None)


class _BackgroundCall(ModelCall):
    exchange: BackgroundResponse
    is_waiting = False

    def admit(self, sighting: Sighting, *, enforce: bool) -> bool:
        # A stream tells its id at once, and its answer may be fetched while it is being read.
        reference: weakref.ref[ModelCall] = weakref.ref(self)
        self.exchange.on_id = lambda response_id: _remember(response_id, reference)
        return super().admit(sighting, enforce=enforce)

    def end(
        self, error: BaseException | None = None, *, interrupted: bool = False, end_ns: int = 0
    ) -> None:
        self.catch_up()
        run, may_wait = self.run, error is None and not (self.is_waiting or self.ended)
        if may_wait and self.exchange.is_pending and self.outermost() is self:
            if run is not None and not run.ended:
                self.is_waiting, self.streaming = True, False
                self.hold_cost_so_far()
                run.before_end.add(self.end)
                return
        if run is not None:
            run.before_end.discard(self.end)
        super().end(error, interrupted=interrupted, end_ns=end_ns)

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        if self.exchange.usage is not None:
            _remember(self.exchange.response_id, True)
        super().conclude(error, interrupted)


class _Fetch(ModelCall):
    """A request that spends nothing itself, so that no limit counts or refuses it."""

    exchange: FetchedResponse

    def admit(self, sighting: Sighting, *, enforce: bool) -> bool:
        if is_request(self.call):
            return False
        self._estimates = False
        self.track()
        return True

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        exchange = self.exchange
        if self.span is not None:
            self.attributes |= reply_attributes(exchange, self.cleaner)
        if not isinstance(response_id := exchange.response_id, str):
            return
        if exchange.is_pending:
            _remember(response_id, _responses.get(response_id, False))
        elif exchange.status and (exchange.is_background or response_id in _responses):
            state = _responses.pop(response_id, False)
            call = None if isinstance(state, bool) else state()
            _remember(response_id, True)
            exchange.operation = names.CHAT
            if call is not None and not call.outermost().ended:
                call.exchange = exchange
                call.end()
            elif state is not True and exchange.usage is not None:
                self._record_answer(exchange)

    def _record_answer(self, exchange: Exchange) -> None:
        exchange.request = {"model": exchange.response_model}
        if call := ModelCall.begin(self.outer, exchange, self.server, is_over=True):
            call.end()
