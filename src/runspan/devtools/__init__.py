"""Trace Detective: open any trace, see the run, learn why it failed."""

from runspan.devtools.diagnosis import DiagnosisError, TraceDiagnosis, diagnose, diagnose_trace
from runspan.devtools.findings import Finding
from runspan.devtools.sources.base import Source, TraceError
from runspan.devtools.sources.opening import open_source, open_text
from runspan.devtools.summary import RunSummary
from runspan.devtools.tree import Node, TraceRun

__all__ = [
    "DiagnosisError",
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
