"""A SQLite file that threads, processes and forks can all write to."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runspan import process

IN_MEMORY = ":memory:"

_databases: weakref.WeakSet["Database"] = weakref.WeakSet()
_held_for_fork: list["Database"] = []
_forking = threading.RLock()


class Database:
    """Opens on first use, and again after an error or when the file has been replaced."""

    def __init__(
        self, path: str | os.PathLike[str], set_up: Callable[[sqlite3.Connection], None]
    ) -> None:
        self.path = None if path == IN_MEMORY else Path(path).expanduser().absolute()
        self.lock = threading.RLock()
        self._set_up = set_up
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._patience: float | None = None
        with _forking:
            _databases.add(self)

    @contextmanager
    def connected(self, patience: float) -> Iterator[sqlite3.Connection]:
        """The connection, which waits up to `patience` seconds for another process's lock."""
        with self.lock:
            if self._connection is not None and self._was_replaced():
                self.close()
            connection = self._connection or self._open(patience)
            if patience != self._patience:
                connection.execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
                self._patience = patience
            try:
                yield connection
            except BaseException as error:
                if connection.in_transaction:
                    connection.rollback()
                if not is_locked(error):
                    self.close()
                raise

    def _was_replaced(self) -> bool:
        try:
            return self.path is not None and os.stat(self.path).st_ino != self._inode
        except FileNotFoundError:
            return True

    def _open(self, patience: float) -> sqlite3.Connection:
        # Closing any descriptor of a file drops the whole process's locks on it, so never open
        # one that exists.
        if self.path is not None and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
        connection = sqlite3.connect(
            self.path or IN_MEMORY, patience, isolation_level=None, check_same_thread=False
        )
        try:
            self._set_up(connection)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA journal_size_limit = 4194304")
            self._inode = os.stat(self.path).st_ino if self.path else 0
        except BaseException:
            connection.close()
            raise
        self._connection, self._patience = connection, patience
        return connection

    def close(self) -> None:
        """An in-memory database stays open, since closing would erase it."""
        with self.lock:
            if self._connection is not None and self.path is not None:
                self._connection.close()
                self._connection = None

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()


def is_locked(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _close_before_fork() -> None:
    # A child with an inherited connection believes it holds the parent's locks: corruption.
    _forking.acquire()
    for database in _databases:
        database.lock.acquire()
        _held_for_fork.append(database)
        database.close()


def _release_after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _forking.release()


process.around_fork(
    before=_close_before_fork, parent=_release_after_fork, child=_release_after_fork
)
