"""Writes events to a SQLite table."""

import os
import sqlite3
import time
from contextlib import suppress

import orjson

from runspan import process
from runspan.events.flat import Event, timestamp
from runspan.exporters.base import TraceExporter
from runspan.exporters.database import IN_MEMORY, Database, is_locked
from runspan.guard import RunspanError, warn_once

_PATIENCE_SECONDS = 0.1
_PATIENCE_AT_CLOSE_SECONDS = 1.0
_MAX_BACKLOG = 10_000

_with_backlog: set["SqliteExporter"] = set()


class SqliteExporter(TraceExporter):
    """Commits each event to `traces(type, run_id, event, created_at)` as it ends.

    While another process holds the lock, events wait in memory so that the caller need not.
    """

    def __init__(self, db_path: str | os.PathLike[str] = IN_MEMORY) -> None:
        self._database = Database(db_path, _create_table)
        self._backlog: list[tuple[str, str | None, str, str]] = []
        # The first event tries again, and reports the cause.
        with suppress(OSError, sqlite3.Error), self._database.connected(_PATIENCE_SECONDS):
            pass

    def export(self, event: Event) -> None:
        run_id = event.get("run_id")
        row = (
            str(event.get("type")),
            None if run_id is None else str(run_id),
            orjson.dumps(event).decode(),
            timestamp(time.time_ns()),
        )
        with self._database.lock:
            waiting = len(self._backlog)
            if waiting >= _MAX_BACKLOG and not self._write(0):
                raise RunspanError("database is locked")
            self._backlog.append(row)
            try:
                self._write(0 if waiting else _PATIENCE_SECONDS)
            except Exception:
                self._backlog.pop()
                raise

    def _write(self, patience: float) -> bool:
        try:
            with self._database.connected(patience) as connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.executemany("INSERT INTO traces VALUES (?, ?, ?, ?)", self._backlog)
                connection.execute("COMMIT")
        except sqlite3.Error as error:
            if not is_locked(error):
                raise
            _with_backlog.add(self)
            return False
        self._backlog.clear()
        _with_backlog.discard(self)
        return True

    def read(self, run_id: str | None = None) -> list[Event]:
        """The stored events, of one run or of all."""
        query = "SELECT event FROM traces WHERE ?1 IS NULL OR run_id = ?1 ORDER BY rowid"
        with self._database.connected(_PATIENCE_AT_CLOSE_SECONDS) as connection:
            return [orjson.loads(event) for (event,) in connection.execute(query, (run_id,))]

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            with self._database.lock:
                if not self._backlog or self._write(0):
                    return True
            if time.monotonic() + 0.01 >= deadline:
                return False
            time.sleep(0.005)

    def close(self) -> None:
        if not self.flush(_PATIENCE_AT_CLOSE_SECONDS):
            self.dropped += len(self._backlog)
            warn_once(f"{len(self._backlog)} events were lost: SqliteExporter's database is locked")
            self._backlog.clear()
            _with_backlog.discard(self)
        self._database.close()


def _create_table(connection: sqlite3.Connection) -> None:
    connection.execute(
        "CREATE TABLE IF NOT EXISTS traces(type TEXT, run_id TEXT, event TEXT, created_at TEXT)"
    )
    connection.execute("CREATE INDEX IF NOT EXISTS idx_traces_run_id ON traces(run_id)")


def _write_backlogs() -> None:
    for exporter in list(_with_backlog):
        exporter.close()


def _leave_backlogs_to_parent() -> None:
    while _with_backlog:
        _with_backlog.pop()._backlog.clear()


process.at_exit(_write_backlogs, stage=process.DELIVER)
process.around_fork(child=_leave_backlogs_to_parent)
