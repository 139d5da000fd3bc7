"""Each framework's example, run as a user would run it, leaves one tree in the span store."""

import os
import subprocess
import sys
from pathlib import Path

import orjson

from tests.agents.scene import ANSWER

EXAMPLES = Path(__file__).parents[2] / "examples/frameworks"


def test_the_example_gives_one_tree(scene, model_server):
    def python(*arguments):
        fake = {"OPENAI_BASE_URL": scene.url, "OPENAI_API_BASE": scene.url, "OPENAI_API_KEY": "x"}
        done = subprocess.run(
            [sys.executable, *arguments], env=os.environ | fake, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "runspan:" not in done.stderr
        return done.stdout

    model_server.replies(*scene.for_example())
    assert ANSWER in python(EXAMPLES / f"with_{type(scene).__module__.rpartition('.')[2]}.py")

    runs = orjson.loads(python("-m", "runspan", "ls", "--json"))
    (run,) = [run for run in runs if run["parent_run_id"] is None]
    assert run["total_tokens"] == 120 * len(model_server.requests)
    assert run["tool_calls"] >= 1
