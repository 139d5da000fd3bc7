import inspect
import re
import subprocess
import sys

import pytest

import runspan
import runspan.testing

PUBLIC = """
    Agent ApprovalDecision ApprovalRequest Budget BudgetUse Hook HookBlocked HookDecision
    JsonlExporter
    JsonlTraceExporter LLMClient LLMResponse LightAgentExporter MemoryExporter OTelExporter
    RedactingSpanProcessor Run RunCancelled RunLimitExceeded RunLimits RunResult RunStopped
    SpanStore SqliteExporter TraceExporter TraceSummary Tracer Usage current_run_id current_scope
    current_step current_trace_carrier governed_chat init instrument run step suppress tool
    uninstrument
"""


@pytest.mark.parametrize(
    ("package", "public"), [(runspan, PUBLIC), (runspan.testing, "AssertingTracer ScriptedLLM")]
)
def test_the_public_names_are_pinned(package, public):
    assert package.__all__ == public.split()
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert not hasattr(package, "nonsense")


def test_type_checkers_see_each_public_name_where_it_is_defined():
    declared = re.findall(r"from (\S+) import \(?\s*(\w+) as \2\b", inspect.getsource(runspan))
    assert set(declared) == {(getattr(runspan, name).__module__, name) for name in runspan.__all__}


def test_importing_the_package_or_its_pytest_plugin_loads_nothing_else():
    code = """
import sys, pytest
before = set(sys.modules)
import runspan.testing.plugin
print(*sorted(set(sys.modules) - before))
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["runspan", "runspan.testing", "runspan.testing.plugin"]
