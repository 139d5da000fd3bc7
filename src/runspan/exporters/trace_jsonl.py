"""Appends lifecycle traces to a file, one run a line."""

import os
import time
from pathlib import Path
from typing import Any

from runspan.events.flat import timestamp
from runspan.events.lifecycle import LifecycleEvent
from runspan.events.lifecycle_summary import TraceSummary
from runspan.exporters.jsonl import LineFile


class JsonlTraceExporter:
    """For `export_trace_to`. It creates its folder, and many processes may share its file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = LineFile(path)
        self.path = self._file.path

    def export(
        self,
        events: list[LifecycleEvent],
        summary: TraceSummary,
        metadata: dict[str, Any] | None = None,
    ) -> Path:
        self._file.append(
            {
                "exported_at": timestamp(time.time_ns()),
                "metadata": metadata or {},
                "summary": summary.to_dict(),
                "events": events,
            }
        )
        return self.path

    def close(self) -> None:
        self._file.close()
