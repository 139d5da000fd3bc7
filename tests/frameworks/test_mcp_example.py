"""The MCP example, run as a user would run it, leaves one tree in the span store."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from runspan.exporters.store import SPAN_COLUMNS, span_from_row
from tests.support.agent_scene import Spans, says

EXAMPLE = Path(__file__).parents[2] / "examples/frameworks/with_mcp.py"
NAMES = ["invoke_agent forecaster", "execute_tool weather", "tools/call weather", "chat gpt-6-luna"]


def test_the_example_gives_one_tree(model_server):
    model_server.replies(says("Sunny"))
    fake = {"OPENAI_BASE_URL": f"{model_server.url}/v1", "OPENAI_API_KEY": "x"}
    done = subprocess.run(
        [sys.executable, EXAMPLE], env=os.environ | fake, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Sunny" in done.stdout
    assert "runspan:" not in done.stderr
    spans = Spans()
    with closing(sqlite3.connect(".runspan/spans.db")) as store:
        spans.all = list(map(span_from_row, store.execute(f"SELECT {SPAN_COLUMNS} FROM spans")))
    root, *below = spans.outline(foreign=False)
    assert [root, *[line.strip() for line in below if line.startswith(" ")]] == NAMES
    assert spans.tokens() == 120 * len(model_server.requests)
