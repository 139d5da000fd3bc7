"""Cohere's format for reranking, which Jina, Voyage, Together and vLLM speak too."""

from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, count
from runspan.usage.units import reported_cost
from runspan.wire.cohere import read_billing
from runspan.wire.exchange import Exchange, Prompt, prompt_of_texts


class Rerank(Exchange):
    """A call of `/rerank`. Its prompt is the query, without the documents."""

    operation = names.RERANK

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("query"))

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id, self.response_model = body.get("id"), body.get("model")
        self.reported_cost = reported_cost(usage := as_dict(body.get("usage")))
        if tokens := count(usage.get("total_tokens")):
            self.usage = Usage(tokens)
        else:
            read_billing(self, body.get("meta"))
