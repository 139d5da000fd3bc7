"""One model call's way past its run's limits and budgets, and what it holds until it ends.

A call is let through if it would be, were all those in flight to spend the most that they may.
It is refused if it would be, were they to spend nothing. Otherwise it waits for them.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Generator, Hashable
from contextlib import closing
from typing import Any, Protocol

from runspan import process
from runspan.budget import lines, waiting
from runspan.budget.amounts import NOTHING, Amount
from runspan.budget.claims import Claim, claims_for
from runspan.budget.ledger import Charge, Ledger, Unpriced, lock
from runspan.budget.waiting import Turns
from runspan.usage.prices import Price

_FIRST_POLL_SECONDS = 0.02
"""For the first in line, since another process's calls end without telling it."""
_POLL_SECONDS = 0.25
UNREAD_SECONDS, _OWN_UNREAD_SECONDS = 2.0, 0.25
_reserving: set[Ticket] = set()


class Call(Protocol):
    model: str | None

    def listed_price(self) -> Price | Unpriced: ...
    def most(self) -> Amount: ...
    def idle_amount(self) -> Amount: ...
    def is_idle(self, unread_seconds: float) -> bool: ...


class MustWait(Exception):
    """Raised by a call that cannot begin yet. Once `ticket` has had its turn, begin it again."""

    def __init__(self, ticket: Ticket, turns: Turns) -> None:
        self.ticket, self.turns = ticket, turns


class Ticket:
    """`admit` or `count` it, and then `book` it."""

    blocks = False
    """It waits by blocking its thread."""
    is_claimed = False
    """Its call has begun."""
    _reserved = _held = NOTHING
    _claims: list[Claim] | tuple[()] = ()
    _owner: tuple[int, object] = 0, None

    def __init__(self, ledger: Ledger, call: Call) -> None:
        self._ledger, self._chain = ledger, ledger.chain()
        self.call: Call | None = call

    def count(self) -> None:
        """For a call that no limit may refuse."""
        if self._ledger.caps_spending:
            self._claims = claims_for(self._chain, self.is_due)
        self._enter()

    def admit(self, *, may_wait: bool) -> None:
        """Raises `RunStopped` or `MustWait`. One that may not wait ignores those in flight."""
        if not self._ledger.limited:
            return self._enter()
        turns = self._turns(may_wait)
        if not may_wait:
            waiting.block(turns)
        elif (first := next(turns, None)) is not None:
            raise MustWait(self, _starting_with(first, turns))

    def rehearse(self, *, is_counted: bool) -> None:
        """Raise if a limit forbids the call, which `is_counted` if it has begun. Counts nothing."""
        for ledger in self._check_request():
            ledger.has_room(is_counted=is_counted)
        for claim in claims_for(self._chain, self.is_due):
            claim.rehearse(is_counted=is_counted)

    def _check_request(self) -> list[Ledger]:
        assert self.call is not None
        limited = [ledger for ledger, _ in self._ledger.check_clock(self._chain)]
        for ledger in limited:
            ledger.check_price(self.call.model, self.call.listed_price)
        return limited

    def _turns(self, may_wait: bool) -> Turns:
        assert self.call is not None
        place, polls, most = lines.Place(), 0, NOTHING
        if self._ledger.caps_spending:
            most = self.call.most()
            self._owner = threading.get_ident(), waiting.current_task()
        try:
            while True:
                self._chain = self._ledger.chain()
                limited = self._check_request()
                claims = claims_for(self._chain, self.is_due) if self._ledger.caps_spending else []
                with lock:
                    cap = self._in_the_way(place, limited, claims, may_wait)
                    if cap is None and not claims:
                        return self._enter(most)
                    if cap is None:
                        self._knock(1, most)
                if cap is None:
                    cap = yield from self._enter_with(claims, limited, most, may_wait)
                    if cap is None:
                        return
                alarm, polls = place.stand(cap), polls + 1
                if polls == 1:  # only then is it known whether this waits by blocking
                    yield alarm, 0
                elif place.is_behind(cap, blocks=self.blocks):
                    yield alarm, _POLL_SECONDS
                elif not self._pass_over_idle(cap):
                    yield alarm, min(_FIRST_POLL_SECONDS * polls / 2, _POLL_SECONDS)
        finally:
            place.leave()

    def _in_the_way(
        self, place: lines.Place, limited: list[Ledger], claims: list[Claim], may_wait: bool
    ) -> Hashable:
        """The cap that this call must wait under, as far as this process knows."""
        full = [ledger for ledger in limited if not ledger.has_room()]
        caps: list[Hashable] = [*limited, *[cap for claim in claims for cap in claim.caps]]
        behind = (cap for cap in caps if place.is_behind(cap, blocks=self.blocks))
        return next(iter(full or behind), None) if may_wait else None

    def _enter_with(
        self, claims: list[Claim], limited: list[Ledger], most: Amount, may_wait: bool
    ) -> Generator[Any, None, Hashable]:
        """Reserve in each store, and then in this process; or else nowhere."""
        try:
            for claim in claims:
                if (cap := (yield from claim.reserve(most, may_wait=may_wait))) is not None:
                    return cap
            with lock:
                for ledger in limited:  # a call that cannot wait may have got in meanwhile
                    ledger.has_room()
                self._claims = claims
                self._enter(most)
            return None
        finally:
            self._knock(-1, self._reserved if self._claims else NOTHING)
            for claim in () if self._claims else claims:
                claim.take_back()

    def _knock(self, step: int, reserved: Amount) -> None:
        """While the stores are asked, the run's other calls must reckon with this one."""
        with lock:
            for ledger in self._chain:
                ledger.knocking += step
                lines.wake(ledger)
            self._change(reserved, NOTHING)

    def _enter(self, most: Amount = NOTHING) -> None:
        with lock:
            for ledger in self._chain:
                ledger.spent.llm_calls += 1
                ledger.in_flight += 1
            if most is not NOTHING:
                self._since = time.monotonic()
                _reserving.add(self)
                self._change(most, NOTHING)

    def _change(self, reserved: Amount, held: Amount) -> None:
        with lock:
            for ledger in self._chain:
                if ledger.has_own_cap:
                    ledger.reserved = ledger.reserved.plus(reserved).plus(self._reserved, -1)
                    ledger.held = ledger.held.plus(held).plus(self._held, -1)
            self._reserved, self._held = reserved, held
            if reserved is NOTHING:
                _reserving.discard(self)
                for ledger in self._chain:
                    lines.wake(ledger)

    def _pass_over_idle(self, cap: Hashable) -> bool:
        """Stop waiting for the calls that cannot end meanwhile. Returns whether there were any."""
        process.run_deferred()
        idle = [
            ticket
            for ticket in list(_reserving)
            if cap in ticket._chain or any(cap in claim.caps for claim in ticket._claims)
            if ticket._is_held_up_by(self)
        ]
        for ticket in idle:
            ticket._stand_by()
        return bool(idle)

    def _is_held_up_by(self, waiter: Ticket) -> bool:
        (thread, task), (its_thread, its_task) = self._owner, waiter._owner
        if thread == its_thread and task is not None and task is not its_task and waiter.blocks:
            return True
        # A stream of the waiter's own may have been handed to another reader.
        return self._is_idle(
            _OWN_UNREAD_SECONDS if self._owner == waiter._owner else UNREAD_SECONDS
        )

    def _is_idle(self, unread_seconds: float) -> bool:
        call = self.call
        return self.is_claimed and call is not None and call.is_idle(unread_seconds)

    def _stand_by(self) -> None:
        if (call := self.call) is not None:
            self.hold(call.idle_amount())

    def is_due(self, seconds: float) -> bool:
        """Whether its reservation in a store should be renewed."""
        if self in _reserving and self._is_idle(
            UNREAD_SECONDS
        ):  # other processes must not wait for it
            self._stand_by()
        return self in _reserving and time.monotonic() - self._since >= seconds

    def hold(self, amount: Amount) -> None:
        """Count `amount` as spent while the call stays open, and let nobody wait for it."""
        with lock:
            if self.call is None:
                return
            self._change(NOTHING, amount)
        for claim in self._claims:
            claim.settle(amount, is_estimate=True, is_last=False)

    def book(self, charge: Charge | None) -> None:
        """Enter a call that has ended. `charge` is None if the provider refused it."""
        reserved = self._reserved
        with lock:
            self.call = None
            for ledger in self._chain:
                ledger.in_flight -= 1
                if charge is not None:
                    ledger.add(charge)
            if self._ledger.caps_spending:
                self._change(NOTHING, NOTHING)
        for claim in self._claims:
            if charge is None:
                claim.settle(NOTHING, is_estimate=False)
            elif charge.cost_usd is charge.estimated_cost_usd is None:
                claim.settle(charge.amount._replace(cost=reserved.cost), is_estimate=True)
            else:
                claim.settle(charge.amount, is_estimate=charge.cost_usd is None)

    def take_back(self) -> None:
        """For a call that had its turn, and then was not made."""
        claims, self._claims = self._claims, ()
        with lock:
            for ledger in self._chain:
                ledger.spent.llm_calls -= 1
            self.book(None)
        for claim in claims:
            claim.take_back()


def _starting_with(first: Any, turns: Turns) -> Turns:
    with closing(turns):
        yield first
        yield from turns


def _leave_calls_to_parent() -> None:
    for ticket in list(_reserving):
        ticket._change(NOTHING, NOTHING)


process.around_fork(child=_leave_calls_to_parent)
