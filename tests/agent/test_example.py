import json
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "reference_agent.py"


def test_the_example_runs(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Refunded $40.00 for A17" in printed
    assert "480 tokens, $0.000080" in printed
    summary = json.loads(Path(".runspan/traces.jsonl").read_text())["summary"]
    assert summary["error_categories"] == {"tool_guardrail": 1}
    assert summary["review_counts"]["approval_edit"] == 1
