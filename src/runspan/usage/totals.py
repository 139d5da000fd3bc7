"""What a run's calls add up to."""

from dataclasses import dataclass, field

from runspan import conventions as names
from runspan.spans import Attributes
from runspan.usage.tokens import Usage


@dataclass(slots=True)
class Totals:
    llm_calls: int = 0
    tool_calls: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: float | None = None
    """The sum of the known costs, in dollars."""
    cost_partial: bool = False

    def spend(self, usage: Usage, cost: float | None) -> None:
        self.usage += usage
        self.cost_partial |= cost is None
        if cost is not None:
            self.cost = round((self.cost or 0) + cost, 12)

    def include(self, nested: "Totals") -> None:
        self.llm_calls += nested.llm_calls
        self.tool_calls += nested.tool_calls
        self.usage += nested.usage
        self.cost_partial |= nested.cost_partial
        if nested.cost is not None:
            self.spend(Usage(), nested.cost)

    def to_attributes(self) -> Attributes:
        totals = {
            names.RUN_LLM_CALLS: self.llm_calls,
            names.RUN_TOOL_CALLS: self.tool_calls,
            names.RUN_INPUT_TOKENS: self.usage.input_tokens,
            names.RUN_OUTPUT_TOKENS: self.usage.output_tokens,
            names.RUN_TOTAL_TOKENS: self.usage.total_tokens,
            names.RUN_COST_USD: self.cost,
            names.RUN_USAGE_PARTIAL: self.usage.partial or None,
            names.RUN_COST_PARTIAL: self.cost_partial or None,
        }
        return {name: total for name, total in totals.items() if total is not None}
