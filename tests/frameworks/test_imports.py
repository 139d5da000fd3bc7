import subprocess
import sys

import pytest

PROGRAM = """
import sys
import runspan
from runspan.instrumentation import patching

runspan.init(exporters=[])
frameworks = "agentmaker agents langchain langchain_core langgraph LightAgent mcp".split()
assert not set(frameworks) & set(sys.modules)
"""


def run(code):
    done = subprocess.run([sys.executable, "-c", PROGRAM + code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("module", "integration"),
    [
        ("agentmaker.rag.retriever", "agentmaker rag"),
        ("agents", "openai-agents"),
        ("langchain.agents", "langchain middleware"),
        ("langchain_core.runnables.fallbacks", "langchain chains fallbacks"),
        ("langchain_core.tools.base", "langchain"),
        ("langgraph.prebuilt", "langgraph tools"),
        ("LightAgent", "lightagent"),
    ],
)
def test_a_framework_imported_after_init_is_patched_whole(module, integration):
    run(f"import {module}\nassert patching.patched[{integration!r}]")


def test_using_a_little_of_langchain_does_not_load_the_rest():
    run("from langchain_core.documents import Document\nassert 'langsmith' not in sys.modules")
