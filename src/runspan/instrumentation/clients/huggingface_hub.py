"""huggingface_hub's tasks other than chat, whose paths differ with the provider behind them."""

from typing import Any

from runspan.instrumentation.driver import as_step, leaving_to_inner
from runspan.instrumentation.patching import Patch
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame
from runspan.recording.model_call import ModelCall
from runspan.wire.hosts import server_at
from runspan.wire.jobs import Job


def _begin(
    frame: Frame | None, _client: Any, request_parameters: Any, **_: Any
) -> ModelCall | None:
    request = request_parameters
    if request.task == "conversational":
        return None
    server = server_at(request.url, "huggingface")
    model = None if "://" in str(request.model) else request.model
    return ModelCall.begin(
        frame, Job({"model": model}), server, Vantage.CLIENT, api_key=request.headers
    )


def patches_for(module: str) -> list[Patch]:
    client = "AsyncInferenceClient" if "async" in module else "InferenceClient"
    return [Patch(module, f"{client}._inner_post", as_step(_begin, leaving_to_inner), since="0.28")]
