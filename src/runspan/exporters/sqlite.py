"""Writes events to a SQLite table."""

import os
import sqlite3
import time
from contextlib import suppress
from functools import partial

import orjson

from runspan.batching import Batcher, TryAgain
from runspan.events.flat import Event, timestamp
from runspan.exporters.base import TraceExporter
from runspan.exporters.database import IN_MEMORY, Database

_Row = tuple[str, str | None, str, str]
_ROW_OVERHEAD_BYTES = 300


class SqliteExporter(TraceExporter):
    """Commits each event to `traces(type, run_id, event, created_at)` as it ends.

    While another process keeps the lock, events wait in memory so that the caller need not.
    """

    def __init__(self, db_path: str | os.PathLike[str] = IN_MEMORY) -> None:
        self._database = database = Database(db_path, _create_table)
        self._backlog: Batcher[_Row] = Batcher(
            self, partial(_insert, database), delay=0, noun="event", on_stop=database.close
        )
        # The first event tries again, and reports the cause.
        with suppress(OSError, sqlite3.Error, TryAgain), database.connected():
            pass

    @property
    def dropped(self) -> int:  # type: ignore[override]
        return self._backlog.dropped

    def export(self, event: Event) -> None:
        run_id = event.get("run_id")
        row = (
            str(event.get("type")),
            None if run_id is None else str(run_id),
            orjson.dumps(event).decode(),
            timestamp(time.time_ns()),
        )
        with suppress(TryAgain):
            if self._backlog.idle:
                _insert(self._database, [row])
                return
        self._backlog.put(row, len(row[2]) + _ROW_OVERHEAD_BYTES)

    def read(self, run_id: str | None = None) -> list[Event]:
        """The stored events, of one run or of all."""
        where, values = ("", ()) if run_id is None else ("WHERE run_id = ?", (run_id,))
        with self._database.connected() as connection:
            rows = connection.execute(f"SELECT event FROM traces {where} ORDER BY rowid", values)
            return [orjson.loads(event) for (event,) in rows]

    def flush(self, timeout: float) -> bool:
        return self._backlog.flush(timeout)

    def close(self) -> None:
        self._backlog.close()
        self._database.close()


def _insert(database: Database, rows: list[_Row]) -> int:
    with database.connected() as connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.executemany(
            "INSERT INTO traces(type, run_id, event, created_at) VALUES (?, ?, ?, ?)", rows
        )
        connection.execute("COMMIT")
    return 0


def _create_table(connection: sqlite3.Connection) -> None:
    connection.execute(
        "CREATE TABLE IF NOT EXISTS traces(type TEXT, run_id TEXT, event TEXT, created_at TEXT)"
    )
    connection.execute("CREATE INDEX IF NOT EXISTS idx_traces_run_id ON traces(run_id)")
