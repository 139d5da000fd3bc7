import os

import pytest

import runspan
from tests.support.agent_scene import Spans

# The Agents SDK uploads traces to OpenAI by default, and LangChain to LangSmith by variable.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING_V2="false")
# litellm downloads a list of Anthropic's headers, and tokenizers for open models.
os.environ.update(LITELLM_OFFLINE_MODE="true", HF_HUB_OFFLINE="1")


@pytest.fixture
def spans():
    """Every span of the default tracer."""
    sink = Spans()
    sink.tracer = runspan.init(exporters=[runspan.MemoryExporter(), sink])
    return sink
