"""Budgets in a SQLite file, which the processes of one machine share."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runspan.batching import TryAgain
from runspan.budget.orders import (
    KEPT_SECONDS,
    LEASE_SECONDS,
    Account,
    Balance,
    Denial,
    Order,
    Read,
    Reserve,
    Settle,
)
from runspan.exporters.database import Database
from runspan.guard import RunspanError, describe

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"rspb")
_POLL_SECONDS = 0.001

_SCHEMA = (
    """CREATE TABLE accounts(
        name TEXT PRIMARY KEY, resets_at INTEGER, max_calls INTEGER, max_tokens INTEGER,
        max_nanos INTEGER, calls INTEGER NOT NULL, tokens INTEGER NOT NULL,
        nanos INTEGER NOT NULL, estimates INTEGER NOT NULL) WITHOUT ROWID""",
    # One that has lapsed stays, as the mark of a call whose spending is unknown.
    """CREATE TABLE holds(
        account TEXT, id TEXT, tokens INTEGER NOT NULL, nanos INTEGER NOT NULL,
        lapses_at REAL NOT NULL, PRIMARY KEY(account, id)) WITHOUT ROWID""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_KIND = """SELECT *, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version"""
_STANDING = """SELECT calls, accounts.tokens, accounts.nanos, estimates,
    total(holds.tokens), total(holds.nanos)
    FROM accounts LEFT JOIN holds ON account = name AND lapses_at > ?
    WHERE name = ? GROUP BY name"""
_ADD = """INSERT INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    max_calls = ?3, max_tokens = ?4, max_nanos = ?5, calls = calls + ?6, tokens = tokens + ?7,
    nanos = nanos + ?8, estimates = estimates + ?9"""
_BALANCES = """SELECT name, resets_at, max_calls, max_tokens, max_nanos, calls, tokens, nanos,
    estimates + (SELECT count(*) FROM holds WHERE account = name) FROM accounts"""


class _SqliteStore:
    is_remote = False

    def __init__(self, path: str) -> None:
        self._database = Database(path, _set_up)

    def carry_out(self, orders: Sequence[Order], patience: float) -> list[Any]:
        deadline = time.monotonic() + patience
        is_reading = all(isinstance(order, Read) for order in orders)
        while True:
            try:
                with self._database.connected() as connection:
                    connection.execute("BEGIN" if is_reading else "BEGIN IMMEDIATE")
                    answers = [_carry_out(connection, order, time.time()) for order in orders]
                    connection.execute("COMMIT")
                    return answers
            except TryAgain:
                if time.monotonic() >= deadline:
                    raise TryAgain(f"{self._database.path} stays locked") from None
                time.sleep(_POLL_SECONDS)
            except (OSError, sqlite3.Error) as error:
                place = f"{self._database.path} (RUNSPAN_BUDGET_URL names another place)"
                raise RunspanError(f"{describe(error)}: {place}") from None


open_store = _SqliteStore


def _carry_out(connection: sqlite3.Connection, order: Order, now: float) -> Any:
    run = connection.execute
    if isinstance(order, Reserve):
        return _reserve(connection, order, now)
    if isinstance(order, Read):
        if (account := order.account) is None:
            return [(Account(*row[:5]), Balance(*row[5:])) for row in run(_BALANCES)]
        row = run(f"{_BALANCES} WHERE name = ?", account[:1]).fetchone() or ()
        return [(account, Balance(*row[5:]))]
    for account in order.accounts:
        held = account.name, order.hold
        if not isinstance(order, Settle):
            renewal = now + LEASE_SECONDS, *held
            run("UPDATE holds SET lapses_at = ? WHERE account = ? AND id = ?", renewal)
        elif (
            run("DELETE FROM holds WHERE account = ? AND id = ?", held).rowcount
            or not order.if_held
        ):
            run(_ADD, account + order.added)  # a transaction that failed has added nothing
    return None


def _reserve(connection: sqlite3.Connection, order: Reserve, now: float) -> Denial | None:
    wait = None
    for account in order.accounts:
        row = connection.execute(_STANDING, (now, account.name)).fetchone() or (0,) * 6
        balance = Balance(*row[:4])
        for cap, used, held in zip(account[2:], balance, (0, *row[4:]), strict=False):
            if cap is not None and used >= cap:
                return Denial(account, balance, True)
            if cap is not None and order.may_wait and used + held >= cap:
                wait = wait or Denial(account, balance, False)
    for account in () if wait else order.accounts:
        connection.execute(_ADD, account + Balance(calls=1))
        hold = account.name, order.hold, order.tokens, order.nanos, now + LEASE_SECONDS
        connection.execute("INSERT INTO holds VALUES (?, ?, ?, ?, ?)", hold)
    return wait


def _set_up(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA busy_timeout = 0")  # SQLite's own waiting would hold up a caller
    connection.execute("PRAGMA wal_autocheckpoint = 4000")
    if not connection.execute(_KIND).fetchone()[2]:
        connection.execute("PRAGMA page_size = 512")  # each call writes four pages to the log
        connection.execute("BEGIN IMMEDIATE")
        for statement in () if connection.execute(_KIND).fetchone()[2] else _SCHEMA:
            connection.execute(statement)
        connection.execute("COMMIT")
    application, version, _ = connection.execute(_KIND).fetchone()
    if application != APPLICATION_ID:
        raise RunspanError("the file is a database, but not one of budgets")
    if version != FORMAT_VERSION:
        raise RunspanError(f"the file of budgets has format {version}: upgrade runspan to use it")
    old, before = "SELECT name FROM accounts WHERE resets_at < ?", [time.time() - KEPT_SECONDS]
    with suppress(sqlite3.OperationalError):  # it is busy, or may only be read
        connection.execute(f"DELETE FROM holds WHERE account IN ({old})", before)
        connection.execute(f"DELETE FROM accounts WHERE name IN ({old})", before)
