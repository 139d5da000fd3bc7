"""Budgets in Redis or Valkey, which a fleet shares. A batch of orders is one round trip."""

import os
from collections.abc import Sequence
from importlib import resources
from typing import Any

import orjson

from runspan.budget.orders import (
    KEPT_SECONDS,
    LEASE_SECONDS,
    Account,
    Balance,
    Denial,
    Order,
    Read,
    Reserve,
)
from runspan.guard import RunspanError

PREFIX = "runspan:1:"
"""Of every key. The number is the format's version."""
_TIMEOUT_SECONDS = 0.8
_REMEMBERED_SECONDS = 600
"""How long a settlement that is sent again is known for the same one."""
_LISTED_AT_ONCE = 500


class _RedisStore:
    is_remote = True

    def __init__(self, url: str) -> None:
        try:
            from redis import Redis, RedisError
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ImportError("a budget in Redis needs: pip install 'runspan[redis]'") from None
        try:
            self._client = Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError:  # its words may quote the password
            raise ValueError("a budget's url is no valid address of a Redis server") from None
        script = resources.files(__package__).joinpath("redis_store.lua").read_text()
        self._script, self._error = self._client.register_script(script), RedisError

    def carry_out(self, orders: Sequence[Order], patience: float) -> list[Any]:
        try:
            if Read(None) not in orders:
                return self._run(orders)
            return [
                self._all() if order == Read(None) else self._run([order])[0] for order in orders
            ]
        except self._error as error:
            raise RunspanError(f"Redis: {error}") from None

    def _run(self, orders: Sequence[Order]) -> list[Any]:
        keys: list[str] = []
        sent = []
        for order in orders:
            fields = order._asdict() | {"kind": type(order).__name__, "first_key": len(keys) + 1}
            accounts: Sequence[Any] = [order.account] if isinstance(order, Read) else order.accounts
            fields["accounts"] = accounts
            keys += [
                f"{PREFIX}{kind}:{each.name}" for each in accounts for kind in ("account", "holds")
            ]
            keys.append(f"{PREFIX}settled:{fields.get('once') or fields.get('hold')}")
            sent.append(fields)
        settings = LEASE_SECONDS, KEPT_SECONDS, _REMEMBERED_SECONDS
        answers = self._script(keys, [orjson.dumps(sent, default=list), *settings])
        return [_read_answer(*pair) for pair in zip(orders, answers, strict=True)]

    def _all(self) -> list[tuple[Account, Balance]]:
        start = f"{PREFIX}account:"
        found = set(self._client.scan_iter(f"{start}*", count=_LISTED_AT_ONCE))
        reads = [Read(Account(os.fsdecode(key).removeprefix(start), None)) for key in found]
        batches = [reads[at : at + _LISTED_AT_ONCE] for at in range(0, len(reads), _LISTED_AT_ONCE)]
        return [pair for batch in batches for (pair,) in self._run(batch)]


open_store = _RedisStore


def _read_answer(order: Order, answer: list[Any]) -> Any:
    if isinstance(order, Read):
        stored, *balance = answer
        return [(Account(*orjson.loads(stored)) if stored else order.account, Balance(*balance))]
    if isinstance(order, Reserve) and answer:
        position, is_final, *balance = answer
        return Denial(order.accounts[position - 1], Balance(*balance), bool(is_final))
    return None
