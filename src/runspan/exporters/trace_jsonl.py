"""Appends lifecycle traces to a file, one run a line."""

import time
from pathlib import Path
from typing import Any

from runspan.events.flat import timestamp
from runspan.events.lifecycle import LifecycleEvent
from runspan.events.lifecycle_summary import TraceSummary
from runspan.exporters.jsonl import LineFile


class JsonlTraceExporter(LineFile):
    """A file for `export_trace_to`. It creates its folder, and many processes may share it."""

    def export(
        self,
        events: list[LifecycleEvent],
        summary: TraceSummary,
        metadata: dict[str, Any] | None = None,
    ) -> Path:
        self._append(
            {
                "exported_at": timestamp(time.time_ns()),
                "metadata": metadata or {},
                "summary": summary.to_dict(),
                "events": events,
            }
        )
        return self.path
