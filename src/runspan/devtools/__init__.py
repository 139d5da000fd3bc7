"""Trace Detective: open any trace, see the run, learn why it failed."""

from typing import TYPE_CHECKING

from runspan.devtools.diagnosis import DiagnosisError, TraceDiagnosis, diagnose, diagnose_trace
from runspan.devtools.outcomes import Finding
from runspan.devtools.sources.base import Source, TraceError
from runspan.devtools.sources.opening import open_source, open_text
from runspan.devtools.summary import RunSummary
from runspan.devtools.tree import Node, TraceRun

if TYPE_CHECKING:
    from runspan.devtools.doctor import DoctorHook

__all__ = [
    "DiagnosisError",
    "DoctorHook",
    "Finding",
    "Node",
    "RunSummary",
    "Source",
    "TraceDiagnosis",
    "TraceError",
    "TraceRun",
    "diagnose",
    "diagnose_trace",
    "open_source",
    "open_text",
]


def __getattr__(name: str) -> object:
    if name != "DoctorHook":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # It needs all of the recording side, which a command that only reads should not wait for.
    from runspan.devtools.doctor import DoctorHook

    return DoctorHook
