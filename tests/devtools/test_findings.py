from pathlib import Path

import pytest

import runspan
from runspan.devtools import diagnose, diagnose_trace, open_source
from runspan.devtools.rules import RULES
from tests.support.planted import record_runs

USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
ANSWER = {"type": "llm_call", "model": "m", "usage": USAGE, "finish_reason": "stop"}


def tool(name="t", status="success", **more):
    return {"type": "tool_call", "tool": name, "params": {}, "status": status} | more


def found(*events):
    run, _ = diagnose_trace([event | {"run_id": "r"} for event in events])
    return [(each.code, each.step_index, each.outcome) for each in run.findings]


def test_every_planted_fault_is_found_at_its_step_in_the_store_and_in_a_file(model_server):
    tracer = runspan.init(exporters=[runspan.SpanStore(), runspan.JsonlExporter("flat.jsonl")])
    planted = record_runs(model_server)
    assert tracer.flush()
    assert len(planted) >= 40
    for given in (None, "flat.jsonl"):
        with open_source(given) as source:
            listed = {run.run_id: run.to_dict()["findings"] for run in source.runs()}
            for case in planted:
                run = source.load(case.run_id)
                first, verdict = run.first_bad, diagnose(run)
                seen = (verdict.first_bad_step, first and first.code, first and first.outcome)
                assert seen == (case.step, case.code, case.outcome), (given, case.name)
                assert verdict.healthy == (case.code is None) == (not run.findings), case.name
                assert listed[case.run_id] == run.summary().to_dict()["findings"], case.name


def test_the_failure_that_sank_a_run_comes_before_an_earlier_one_that_it_got_past():
    events = [
        tool(status="error"),
        ANSWER,
        {"type": "llm_call", "status": "error", "error_type": "RateLimitError", "message": "busy"},
        {"type": "run_error", "error_type": "RateLimitError", "message": "busy"},
    ]
    assert found(*events) == [
        ("tool_failed", 1, "recovered"),
        ("model_rate_limit", 3, "fatal"),
        ("run_exception", 4, "fatal"),
    ]
    assert diagnose_trace([event | {"run_id": "r"} for event in events])[1].first_bad_step == 3


def test_of_two_failed_tools_the_one_whose_error_left_the_run_is_fatal():
    assert found(
        tool("a", "error", error_type="OSError", message="no disk"),
        tool("b", "error", error_type="OSError", message="no route"),
        {"type": "run_error", "error_type": "OSError", "message": "no route"},
    )[:2] == [("tool_failed", 1, "recovered"), ("tool_failed", 2, "fatal")]


def test_a_tools_own_401_is_not_blamed_on_the_model():
    error = {"error_type": "HTTPError", "message": "status 401 from the model registry"}
    codes = [code for code, *_ in found(tool("a", "error", **error), {"type": "run_error"} | error)]
    assert codes == ["tool_failed", "run_exception"]


def test_polling_is_no_loop_until_it_goes_on():
    polls = [tool(result=f"{done}%") for done in range(5)]
    assert found(*polls[:4]) == []
    assert found(*polls) == [("repeated_call", 2, None)]


def test_unknown_usage_is_one_finding_and_leaves_a_run_healthy():
    run, verdict = diagnose_trace([ANSWER, *[ANSWER | {"usage": None}] * 2])
    assert [each.evidence for each in run.findings] == ["2 of 3 replies had no token counts"]
    assert (run.total_tokens, run.usage_partial, verdict.healthy) == (12, True, True)


@pytest.mark.parametrize(
    "kind", ["rag_contextualize_failed", "rag_query_transform_failed", "index_sync_pending"]
)
def test_degradation_is_a_warning(kind):
    assert found({"type": kind}) == [(kind, 1, None)]


def test_the_manual_lists_every_finding():
    manual = (Path(__file__).parents[2] / "docs/detective.md").read_text()
    assert [code for code in RULES if f"`{code}`" not in manual] == []
