"""LangChain's retry middleware, which would wait out a run's limit as it does a rate limit."""

from runspan.instrumentation.frameworks.steps import never_retrying_stop
from runspan.instrumentation.patching import Patch

_MODULE = "langchain.agents.middleware._retry"
PATCHES = [Patch(_MODULE, "should_retry_exception", never_retrying_stop, rebind=True)]
