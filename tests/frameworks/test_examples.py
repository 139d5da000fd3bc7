"""Each example, run as a user would run it, leaves one tree in the span store."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from runspan.exporters.store import SPAN_COLUMNS, span_from_row
from tests.support.agent_scene import Spans, calls, says
from tests.support.provider_replies import response

EXAMPLES = Path(__file__).parents[2] / "examples/frameworks"
ROOT, CHAT, TOOL = "invoke_agent forecaster", "chat gpt-6-luna", "execute_tool weather"
WEATHER = [calls("weather", {"city": "Oslo"}), says("Sunny")]
RESPONSES = [response(calls=[("weather", {"city": "Oslo"})]), response("Sunny")]
HANDOFF = response(calls=[("transfer_to_forecaster", {})])
HANDOFF["output"][0] |= {"id": "fc_handoff", "call_id": "call_handoff"}
CASES = {
    "with_agentmaker.py": (WEATHER, [ROOT, CHAT, TOOL, CHAT]),
    "with_lightagent.py": (WEATHER, [ROOT, CHAT, TOOL, CHAT]),
    "with_langchain.py": (WEATHER[1:], [ROOT, "retrieval", CHAT]),
    "with_mcp.py": (WEATHER[1:], [ROOT, TOOL, "tools/call weather", CHAT]),
    "with_langgraph.py": (
        RESPONSES,
        [
            *("invoke_agent request", ROOT, "graph_node model", CHAT),
            *("graph_node tools", TOOL, "graph_node model", CHAT),
        ],
    ),
    "with_openai_agents.py": (
        [HANDOFF, *RESPONSES],
        [
            *("invoke_agent triage", "guardrail short_enough", CHAT, "handoff forecaster"),
            *(ROOT, CHAT, TOOL, CHAT),
        ],
    ),
}


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_the_example_gives_one_tree(example, model_server):
    replies, names = CASES[example.name]
    model_server.replies(*replies)
    fake = {"OPENAI_BASE_URL": f"{model_server.url}/v1", "OPENAI_API_KEY": "x"}
    done = subprocess.run(
        [sys.executable, example], env=os.environ | fake, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Sunny" in done.stdout
    assert "runspan:" not in done.stderr
    spans = Spans()
    with closing(sqlite3.connect(".runspan/spans.db")) as store:
        spans.all = list(map(span_from_row, store.execute(f"SELECT {SPAN_COLUMNS} FROM spans")))
    root, *below = spans.outline(foreign=False)
    assert [root, *[line.strip() for line in below if line.startswith(" ")]] == names
    assert spans.tokens() == 120 * len(model_server.requests)
