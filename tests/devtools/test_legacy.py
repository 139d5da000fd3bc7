"""Files that agentmaker and LightAgent wrote."""

import json
import os
from pathlib import Path

import pytest

from runspan.devtools import open_source

FLAT = [
    *[("ok", 240, ["tool_failed"])] * 2,
    ("ok", 120, []),
    ("ok", None, ["stream_interrupted"]),
    ("ok", 120, []),
    ("ok", 120, ["reply_truncated"]),
    ("ok", 360, []),
    ("error", 360, ["limit_hit"]),
    ("error", 0, ["model_auth"]),
]
LIFECYCLE = [
    *[("ok", 240, ["tool_failed"])] * 2,
    ("ok", None, ["unknown_usage"]),
    ("ok", None, ["stream_interrupted"]),
    *[("ok", 120, [])] * 3,
    ("ok", 360, []),
    ("error", 720, ["repeated_call", "limit_hit"]),
    ("error", None, ["unknown_usage", "repeated_call", "limit_hit"]),
    ("error", 720, ["repeated_call", "limit_hit"]),
    ("error", 0, ["model_auth", "run_exception"]),
]


@pytest.mark.parametrize(
    ("name", "oldest_first"),
    [("agentmaker.jsonl", FLAT), ("agentmaker.db", FLAT), ("lightagent.jsonl", LIFECYCLE)],
)
def test_runs_and_failures_are_right_and_secrets_masked(name, oldest_first):
    if "RUNSPAN_LEGACY" not in os.environ:
        pytest.skip("RUNSPAN_LEGACY names no folder")
    with open_source(Path(os.environ["RUNSPAN_LEGACY"], name)) as source:
        runs = list(source.runs())[::-1]
        seen = [(run.status, run.total_tokens, [f.code for f in run.findings]) for run in runs]
        assert seen == oldest_first
        for run in runs:
            loaded = source.load(run.run_id)
            assert loaded.summary().to_dict() == run.to_dict()
            text = json.dumps(loaded.to_dict())
            assert "hunter2" not in text and "FAKE" not in text
