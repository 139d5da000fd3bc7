"""A SQLite file that threads, processes and forks can all write to."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runspan import process
from runspan.batching import TryAgain

IN_MEMORY = ":memory:"
PATIENCE_SECONDS = 0.25
"""How long to wait for another process's lock."""

_databases: weakref.WeakSet["Database"] = weakref.WeakSet()
_held_for_fork: list["Database"] = []
_forking = threading.RLock()


class Database:
    """Opens on first use, and again after an error or when the file has been replaced."""

    _connection: sqlite3.Connection | None = None

    def __init__(
        self, path: str | os.PathLike[str], set_up: Callable[[sqlite3.Connection], None]
    ) -> None:
        self.path = None if path == IN_MEMORY else Path(path).expanduser().absolute()
        self._lock = threading.RLock()
        self._set_up = set_up
        self._inodes: dict[str, int | None] = {}
        self._in_use = False
        self._locked_at = 0.0
        with _forking:
            _databases.add(self)

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """The connection. Raises `TryAgain` if someone else keeps the database locked."""
        asked_at = time.monotonic()
        with self._lock:
            # In use here means a signal handler or finaliser has interrupted our own transaction.
            # Threads that queued behind a failed wait do not each wait again.
            if self._in_use or asked_at < self._locked_at:
                raise TryAgain("the database is locked")
            self._in_use = True
            try:
                if self._connection is not None and not self._is_in_place(""):
                    self._let_go(self._connection)
                yield self._connection or self._open()
            except BaseException as error:
                if self._connection is not None and self._connection.in_transaction:
                    with suppress(sqlite3.Error):
                        self._connection.rollback()
                if is_locked(error):
                    self._locked_at = time.monotonic()
                    raise TryAgain("the database is locked") from error
                self._disconnect()
                raise
            finally:
                self._in_use = False

    def _is_in_place(self, suffix: str) -> bool:
        return self.path is None or _inode(f"{self.path}{suffix}") == self._inodes[suffix]

    def _let_go(self, connection: sqlite3.Connection) -> None:
        """A file that was moved or deleted leaves its log, which a new one must not inherit."""
        with suppress(sqlite3.Error):
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for suffix in filter(self._is_in_place, ("-wal", "-shm")):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self._disconnect()

    def _open(self) -> sqlite3.Connection:
        # Closing any descriptor of a file drops the whole process's locks on it, so never open
        # one that exists.
        if self.path is not None and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
        connection = sqlite3.connect(
            self.path or IN_MEMORY,
            timeout=PATIENCE_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            self._set_up(connection)
            _switch_to_wal(connection)
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA journal_size_limit = 4194304")
            connection.execute("PRAGMA user_version").fetchall()  # a read opens the log's files
        except BaseException:
            connection.close()
            raise
        if self.path is not None:
            self._inodes = {end: _inode(f"{self.path}{end}") for end in ("", "-wal", "-shm")}
        self._connection = connection
        return connection

    def close(self) -> None:
        """An in-memory database stays open, since closing would erase it."""
        with self._lock:
            if not self._in_use:
                self._disconnect()

    def _disconnect(self) -> None:
        if self._connection is not None and self.path is not None:
            connection, self._connection = self._connection, None
            connection.close()

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()


def is_locked(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    # This statement may fail at once on a busy file, whatever the busy timeout.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.Error as error:
            if not is_locked(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.002)


def _close_before_fork() -> None:
    # A child with an inherited connection believes it holds the parent's locks: corruption.
    _forking.acquire()
    for database in _databases:
        database._lock.acquire()
        _held_for_fork.append(database)
        database.close()


def _release_after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _forking.release()


def _close_all() -> None:
    # Closing folds the log into the file, which can then be copied by itself.
    with _forking:
        databases = list(_databases)
    for database in databases:
        database.close()


process.at_exit(_close_all, stage=process.DELIVER)  # after the queues, which registered first
process.around_fork(
    before=_close_before_fork, parent=_release_after_fork, child=_release_after_fork
)
