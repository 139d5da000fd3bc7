"""Calls that spend money, though their replies do not say how much."""

from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict
from runspan.usage.units import reported_cost
from runspan.wire.exchange import Prompt, prompt_of_texts
from runspan.wire.framing import ReadsHeaders


class Job(ReadsHeaders):
    """Work that a provider does in its own time, such as fine-tuning."""

    operation = names.JOB
    is_metered = False

    def prompt(self) -> Prompt:
        text = self.request.get("prompt") or self.request.get("input")
        return prompt_of_texts(text if isinstance(text, str) else None)

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self.finished = True  # the work goes on, whether or not the caller reads

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id = self.response_id or body.get("id") or body.get("name")
        if isinstance(error := body.get("error"), dict):
            self.fail(error)
        self.assume_output()


class Batch(Job):
    operation = names.BATCH


class HostedAgent(Job):
    """An agent or an assistant that runs at the provider, with any number of model calls."""

    operation = names.HOSTED_AGENT


class Video(Job):
    operation = names.GENERATE_CONTENT

    def settings(self) -> dict[str, object]:
        return {names.OUTPUT_TYPE: "video"}


class Decision(Job):
    """Answers to set questions. Its tokens are reported, but not at the model's usual rates."""

    operation = names.DECISION

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id, self.response_model = body.get("id"), body.get("model")
        if usage := as_dict(body.get("usage")):
            self.usage, self.reported_cost = Usage.from_dict(usage), reported_cost(usage)


class Embedding(Decision):
    """Of images or video, which are billed by the pixel."""

    operation = names.EMBEDDINGS


class Classification(Decision):
    operation = names.CLASSIFICATION
