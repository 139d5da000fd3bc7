"""Opens a source, telling the formats apart by content."""

import io
import json
import os
import re
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from runspan.devtools.sources.base import Progress, Source, SpanList, TraceError
from runspan.devtools.sources.flat import FlatSource, is_flat
from runspan.devtools.sources.foreign import ForeignSource, is_foreign
from runspan.devtools.sources.lifecycle import LifecycleSource, is_lifecycle
from runspan.devtools.sources.lines import (
    BOM,
    MAX_DOCUMENT_BYTES,
    MAX_FILE_BYTES,
    PART_BYTES,
    Lines,
    as_line,
    check_size,
    lines_of,
    parse,
    spool,
)
from runspan.devtools.sources.store import StoreSource, connect
from runspan.exporters.store import APPLICATION_ID, DEFAULT_PATH, check_format
from runspan.guard import RunspanError
from runspan.spans import Span

Given = str | bytes | os.PathLike[str] | Iterable[Mapping[str, Any]] | Iterable[Span] | None

_READERS = ((is_foreign, ForeignSource), (is_lifecycle, LifecycleSource), (is_flat, FlatSource))
_LINES_TO_RECOGNISE = 1000
_LONGEST_PATH = 4096
_SQLITE_HEADER = b"SQLite format 3\0"
_SPACE = re.compile(r"\s*")
_OPENS_ITEMS = re.compile(rb"\[ *[{\[]")
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_FORMATS = "a span store, flat or lifecycle events, OTLP/JSON or Jaeger's JSON"


def open_source(source: Given = None, *, progress: Progress | None = None) -> Source:
    """Open a path, a Jaeger URL, a trace's text, or a list of events or spans.

    With None, it is the span store of this folder. Text is told from a path by its JSON or its line
    breaks. For text that someone else supplied, use `open_text`, which reads no path or URL.
    """
    if source is None:
        path = Path(DEFAULT_PATH)
        return _open_path(path, progress) if path.exists() else StoreSource(path)
    if isinstance(source, bytes) or (isinstance(source, str) and _is_text(source)):
        return open_text(source)
    if isinstance(source, str) and is_url(source):
        from runspan.devtools.sources.jaeger import fetch

        address, body = fetch(source)
        return open_text(body, name=address)
    if source == "-":
        return _open_file("standard input", _copy("standard input", sys.stdin.buffer), progress)
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(os.path.expanduser(source)), progress)
    if isinstance(source, io.IOBase) or not isinstance(source, Iterable):
        wanted = "a trace's text, a path, or a list of events such as tracer.events"
        raise TypeError(f"a source is {wanted}, not a {type(source).__name__}")
    records: list[Any] = [source] if isinstance(source, Mapping) else list(source)
    if records and all(isinstance(record, Span) for record in records):
        return SpanList(records)
    return _open_lines(Lines("the list of events", spool(map(as_line, records)), "event"))


def open_text(text: str | bytes, *, name: str = "the text") -> Source:
    """Open the contents of a trace file."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return _open_file(name, io.BytesIO(data), None)


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def _is_text(source: str) -> bool:
    start = source.lstrip("\ufeff \t\r\n")[:1]
    if "\n" in source or "\0" in source or not start or len(source) > _LONGEST_PATH:
        return True
    return start in "{[" and not os.path.exists(source)


def _open_path(path: Path, progress: Progress | None) -> Source:
    name = str(path)
    try:
        if path.is_dir():
            stores = [path / DEFAULT_PATH, path / Path(DEFAULT_PATH).name]
            if store := next(filter(Path.is_file, stores), None):
                return _open_path(store, progress)
            raise TraceError(f"{name} is a folder with no span store in it: name a file")
        if not path.is_file():  # a pipe, which can be read only once
            with path.open("rb") as pipe:
                return _open_file(name, _copy(name, pipe), progress)
        # SQLite goes first: closing a file that this process is writing would drop its locks.
        return _open_database(path, progress) or _open_file(name, path.open("rb"), progress)
    except OSError as error:
        raise TraceError(f"cannot read {name}: {error.strerror}") from None


def _open_database(path: Path, progress: Progress | None) -> Source | None:
    try:
        with closing(connect(path)) as connection:
            if connection.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,):
                check_format(connection)
                return StoreSource(path)
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return StoreSource(path) if path.suffix == ".db" else None
            _check_size(str(path), path.stat().st_size)
            if not connection.execute("PRAGMA table_info(traces)").fetchall():
                raise TraceError(f"{path} is a SQLite database, but it holds no trace")
            rows = connection.execute("SELECT CAST(event AS BLOB) FROM traces ORDER BY rowid")
            file = spool((event or b"?").replace(b"\n", b" ") + b"\n" for (event,) in rows)
    except sqlite3.Error as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN):
            return None
        raise TraceError(f"cannot read {path}: {error}") from None
    except RunspanError as error:
        raise TraceError(str(error)) from None
    return _open_lines(Lines(str(path), file, "row", progress))


def _copy(name: str, pipe: IO[bytes]) -> IO[bytes]:
    file = spool()
    for block in iter(partial(pipe.read, 2**20), b""):
        file.write(block)
        _check_size(name, file.tell())
    return file


def _check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TraceError(f"{name} is over the limit of {MAX_FILE_BYTES >> 30} GB")


def _open_file(name: str, file: IO[bytes], progress: Progress | None) -> Source:
    try:
        _check_size(name, file.seek(0, os.SEEK_END))
        items = _as_document(name, file)
    except BaseException:
        file.close()
        raise
    if items is None:
        return _open_lines(Lines(name, file, "line", progress))
    file.close()
    return _open_lines(Lines(name, items, "item", progress))


def _first_lines(name: str, file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    for number, line in enumerate(islice(lines_of(file), _LINES_TO_RECOGNISE), 1):
        check_size(line, f"line {number} of {name}")
        if line := line.removeprefix(BOM).strip():
            yield line


def _as_document(name: str, file: IO[bytes]) -> IO[bytes] | None:
    """A line for each item of a JSON array, or object that spans lines. None for JSON lines."""
    first = next(_first_lines(name, file), b"")
    if first.startswith(_SQLITE_HEADER):
        raise TraceError(f"{name} is a SQLite database, which can only be opened by its path")
    if not first.startswith(b"[") and (not first.startswith(b"{") or _is_whole(first)):
        return None
    # Otherwise this may also be a file of lines whose first is damaged.
    surely = first in (b"[", b"{") or _OPENS_ITEMS.match(first)
    del first
    if file.seek(0, os.SEEK_END) > MAX_DOCUMENT_BYTES:
        problem = f"is one JSON document, and over the limit of {MAX_DOCUMENT_BYTES >> 20} MB"
    else:
        items = spool()
        try:
            for line in _items(_text_of(name, file)):
                items.write(line)
            return items
        except TraceError as error:
            problem = str(error).removeprefix(f"{name} ")
        except json.JSONDecodeError as error:
            problem = f"is not valid JSON: see line {error.lineno}, column {error.colno}"
        except RecursionError:
            problem = "is nested too deep"
        except ValueError:
            problem = "is not JSON in UTF-8"
        items.close()
    if surely and not any(_reader_for(line) for line in islice(_first_lines(name, file), 1, 3)):
        raise TraceError(f"{name} {problem}")
    return None


def _is_whole(line: bytes) -> bool:
    # Parsing a long one only to see that would double the time. If damaged, it is skipped later.
    return line.endswith(b"}") if len(line) > PART_BYTES else _record(line) is not None


def _text_of(name: str, file: IO[bytes]) -> str:
    file.seek(0)
    check_size(data := file.read(), name)
    return data.decode("utf-8-sig")


def _items(text: str) -> Iterator[bytes]:
    """An array's items are parsed one at a time, and copied as they are written."""
    decode, at, in_array = json.JSONDecoder().raw_decode, 0, False
    while in_array or (at := _after_space(text, at)) < len(text):
        if not in_array and text[at] == "[":
            at = _after_space(text, at + 1)
            in_array = not text.startswith("]", at)
            at += not in_array
            continue
        end = decode(text, at)[1]
        yield text[at:end].encode().translate(_ON_ONE_LINE) + b"\n"
        at = _after_space(text, end)
        if in_array:
            if not text.startswith((",", "]"), at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
            in_array, at = text[at] == ",", _after_space(text, at + 1)


def _after_space(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def _record(line: bytes) -> Any:
    try:
        return parse(line)
    except ValueError:
        return None


def _reader_for(line: bytes) -> Any:
    record = _record(line)
    return next((reader for fits, reader in _READERS if fits(record)), None)


def _open_lines(lines: Lines) -> Source:
    try:
        reader = next(filter(None, map(_reader_for, _first_lines(lines.name, lines.file))), None)
        if reader is None:
            raise TraceError(f"{lines.name} {_why_no_trace(lines)}")
        source: Source = reader(lines)
    except BaseException:
        lines.file.close()
        raise
    if source.is_empty():
        source.close()
        reason = source.problems[0] if source.problems else "no span has gen_ai.* attributes"
        raise TraceError(f"{lines.name} holds no runs ({reason})")
    return source


def _why_no_trace(lines: Lines) -> str:
    first = next(_first_lines(lines.name, lines.file), None)
    if first is None:
        return "is empty"
    try:
        parse(first)
    except ValueError as error:
        return f"is not a trace: it is {error}. runspan reads {_FORMATS}"
    return f"is JSON, but not a trace. runspan reads {_FORMATS}"
