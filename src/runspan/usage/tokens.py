"""Token counts, of one call or of a whole run."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

from runspan import conventions as names
from runspan.spans import Attributes

ASSUMED_TOKENS = 1000
"""Each way, for a call that reports no count and shows no text to estimate one from."""
_WITHOUT_OUTPUT = (names.EMBEDDINGS, names.RERANK, names.OCR, names.CLASSIFICATION, names.DECISION)


@dataclass(slots=True)
class Usage:
    """Input includes the cache parts, and output includes reasoning. Unknown is None, never 0."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    partial: bool = False
    """Some tokens were spent that these counts leave out."""

    @property
    def total_tokens(self) -> int | None:
        return add_known(self.input_tokens, self.output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            add_known(self.input_tokens, other.input_tokens),
            add_known(self.output_tokens, other.output_tokens),
            add_known(self.cache_read_tokens, other.cache_read_tokens),
            add_known(self.cache_write_tokens, other.cache_write_tokens),
            add_known(self.reasoning_tokens, other.reasoning_tokens),
            self.partial or other.partial,
        )

    def of_one_call(self, operation: object = names.CHAT) -> "Usage":
        """These counts, marked `partial` if one is missing. Some operations have no output."""
        lacks_output = self.output_tokens is None and operation not in _WITHOUT_OUTPUT
        self.partial |= self.input_tokens is None or lacks_output
        return self

    def to_dict(self) -> dict[str, int | None] | None:
        """As both event dialects write it."""
        if self.total_tokens is None:
            return None
        return {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.total_tokens,
        }

    def to_attributes(self) -> Attributes:
        attributes = {}
        if self.input_tokens is not None:
            attributes[names.INPUT_TOKENS] = self.input_tokens
        if self.output_tokens is not None:
            attributes[names.OUTPUT_TOKENS] = self.output_tokens
        if self.cache_read_tokens:
            attributes[names.CACHE_READ_TOKENS] = self.cache_read_tokens
        if self.cache_write_tokens:
            attributes[names.CACHE_WRITE_TOKENS] = self.cache_write_tokens
        if self.reasoning_tokens:
            attributes[names.REASONING_TOKENS] = self.reasoning_tokens
        return attributes

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "Usage":
        return cls(
            count(attributes.get(names.INPUT_TOKENS)),
            count(attributes.get(names.OUTPUT_TOKENS)),
            count(attributes.get(names.CACHE_READ_TOKENS)),
            count(attributes.get(names.CACHE_WRITE_TOKENS)),
            count(attributes.get(names.REASONING_TOKENS)),
        )

    @classmethod
    def from_parts(cls, fresh: object, output: object, read: object, written: object) -> "Usage":
        """For Anthropic and Bedrock, whose input count leaves the cache out."""
        cache_read, cache_write, total = count(read), count(written), count(fresh)
        if total is not None:
            total += (cache_read or 0) + (cache_write or 0)
        return cls(total, count(output), cache_read, cache_write)

    @classmethod
    def from_anthropic(cls, counts: dict[str, Any]) -> "Usage":
        get = counts.get
        usage = cls.from_parts(
            get("input_tokens"),
            get("output_tokens"),
            get("cache_read_input_tokens"),
            get("cache_creation_input_tokens"),
        )
        usage.reasoning_tokens = count(as_dict(get("output_tokens_details")).get("thinking_tokens"))
        for iteration in map(as_dict, as_list(get("iterations"))):
            if iteration.get("type") == "compaction":  # billed, but not in the totals
                usage += cls.from_anthropic(iteration | {"iterations": None})
        return usage

    @classmethod
    def from_dict(cls, usage: object) -> "Usage":
        """Read OpenAI's two spellings, Anthropic's, or the mix of them that adapters write."""
        if not isinstance(usage, dict):
            return cls()
        get = usage.get
        inputs = as_dict(get("prompt_tokens_details") or get("input_tokens_details"))
        read, written = get("cache_read_input_tokens"), get("cache_creation_input_tokens")
        if not ("prompt_tokens" in usage or inputs or read is written is None):
            return cls.from_anthropic(usage)
        outputs = as_dict(get("completion_tokens_details") or get("output_tokens_details"))
        input_tokens = count(get("prompt_tokens", get("input_tokens")))
        output_tokens = count(get("completion_tokens", get("output_tokens")))
        total = count(get("total_tokens"))
        if total and input_tokens is not None and output_tokens is not None:
            # xAI and Gemini count reasoning in the total but not in the completion.
            output_tokens = max(output_tokens, total - input_tokens)
        read = read or inputs.get("cached_tokens", get("prompt_cache_hit_tokens"))  # DeepSeek's
        written = written or inputs.get("cache_write_tokens") or inputs.get("cache_creation_tokens")
        return cls(
            input_tokens,
            output_tokens,
            count(read),
            count(written),
            count(outputs.get("reasoning_tokens")),
        )


class Share(NamedTuple):
    """One model's turn within a call, which has its own rates and its own size of prompt."""

    model: str | None
    """None for the call's own."""
    usage: Usage
    units: Mapping[str, float]


@dataclass(slots=True)
class SummedUsage(Usage):
    """The counts of a call in which a server asked a model more than once, or several models."""

    shares: tuple[Share, ...] = ()

    @classmethod
    def of(cls, *shares: Share) -> "SummedUsage":
        return cls(*astuple(sum((share.usage for share in shares), Usage())), shares)  # type: ignore[call-arg]


def count(value: object) -> int | None:
    """`value` if it can be a number of tokens."""
    if type(value) is int:
        return value if 0 <= value < 2**48 else None
    return count(int(value)) if type(value) is float and value.is_integer() else None


def positive_counts(**values: object) -> dict[str, int] | None:
    return {name: n for name, value in values.items() if value and (n := count(value))} or None


def add_known(first: int | None, second: int | None) -> int | None:
    return first if second is None else second if first is None else first + second


def as_dict(value: object) -> dict[str, Any]:
    """Servers send null, or anything else, where an object belongs. Callers pass SDK objects."""
    if isinstance(value, dict):
        return value
    if value is None or not hasattr(value, "__pydantic_fields_set__"):
        return {}
    return vars(value) | (getattr(value, "__pydantic_extra__", None) or {})


def as_list(value: object) -> list[Any] | tuple[Any, ...]:
    """Never consumes an iterator that the SDK has yet to read."""
    return value if isinstance(value, (list, tuple)) else ()
