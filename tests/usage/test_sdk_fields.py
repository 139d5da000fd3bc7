"""Each field of the SDKs' usage types either bears on the cost, or is known not to."""

import typing

import anthropic.types.beta
import botocore.session
import google.genai.types
import openai.types.responses
import pytest
from pydantic import BaseModel

import runspan
from tests.support import provider_replies as replies
from tests.support.model_server import chat_completion
from tests.support.provider_forms import FORMS

OPUS = "claude-opus-4-5"
WRITTEN = {"usage.cache_creation_input_tokens": 50}
TURN = {"usage.iterations[].type": "compaction"} | {
    f"usage.iterations[].{side}_tokens": 10 for side in ("input", "output")
}
TURN_WRITTEN = TURN | {"usage.iterations[].cache_creation_input_tokens": 50}
SOL = {"model": "gpt-6.1-sol"}
SOL_WRITTEN = SOL | {"usage.input_tokens_details.cache_write_tokens": 50}
DRAWN = {"tools[].type": "image_generation", "tools[].model": "gpt-image-1.5"} | {
    f"tool_usage.image_gen.{side}_tokens": 100 for side in ("input", "output")
}
DRAWN_CACHED = DRAWN | {
    "tool_usage.image_gen.cached_tokens": 50,
    "tool_usage.image_gen.input_tokens_details.image_tokens": 50,
    "tool_usage.image_gen.cached_tokens_details.cached_image_tokens": 0,
}
BEDROCK_WRITTEN = {"usage.cacheWriteInputTokens": 50, "usage.cacheDetails[].inputTokens": 50}


def by_modality(details, modality, **others):
    """The cases for one of Gemini's lists of counts by modality."""
    at, others = (
        f"usageMetadata.{details}[]",
        {key.replace("__", "."): others[key] for key in others},
    )
    both = others | {f"{at}.modality": modality, f"{at}.tokenCount": 5}
    return {f"{at}.modality": ("TEXT", both), f"{at}.tokenCount": (10, both)}


# For each form: its SDK's types; a reply; the fields that bear on the cost, each with a value that
# changes it and what else that takes; and the fields that do not, being totals or remainders.
FORMATS = {
    "OpenAI chat.completions create": (
        {"usage": openai.types.CompletionUsage},
        chat_completion(),
        {
            "usage.prompt_tokens": (500, {}),
            "usage.completion_tokens": (500, {}),
            "usage.total_tokens": (500, {}),  # some leave reasoning out of the completion
            "usage.prompt_tokens_details.cached_tokens": (50, {}),
            "usage.prompt_tokens_details.cache_write_tokens": (50, SOL),
            "usage.prompt_tokens_details.audio_tokens": (50, {"model": "gpt-audio"}),
            "usage.prompt_tokens_details.image_tokens": (50, {"model": "gpt-realtime"}),
            "usage.completion_tokens_details.audio_tokens": (9, {"model": "gpt-4o-audio-preview"}),
        },
        """usage.prompt_tokens_details.text_tokens usage.completion_tokens_details.text_tokens
        usage.completion_tokens_details.reasoning_tokens
        usage.completion_tokens_details.accepted_prediction_tokens
        usage.completion_tokens_details.rejected_prediction_tokens""",
    ),
    "OpenAI responses create": (
        {
            name: field.annotation
            for name, field in openai.types.responses.Response.model_fields.items()
            if "usage" in name
        },
        replies.response(),
        {
            "usage.input_tokens": (500, {}),
            "usage.output_tokens": (500, {}),
            "usage.total_tokens": (500, {}),
            "usage.input_tokens_details.cached_tokens": (50, {}),
            "usage.input_tokens_details.cache_write_tokens": (50, SOL),
            "usage.input_tokens_details.cache_write_tokens_details.ttl_12h_tokens": (
                9,
                SOL_WRITTEN,
            ),
            "tool_usage.web_search.num_requests": (1, {}),
            "tool_usage.image_gen.input_tokens": (500, DRAWN),
            "tool_usage.image_gen.output_tokens": (500, DRAWN),
            "tool_usage.image_gen.cached_tokens": (50, DRAWN),
            "tool_usage.image_gen.input_tokens_details.image_tokens": (50, DRAWN),
            "tool_usage.image_gen.output_tokens_details.image_tokens": (50, DRAWN),
            "tool_usage.image_gen.cached_tokens_details.cached_image_tokens": (9, DRAWN_CACHED),
        },
        """usage.output_tokens_details.reasoning_tokens tool_usage.image_gen.total_tokens
        usage.input_tokens_details.cache_write_tokens_details.ttl_30m_tokens
        tool_usage.image_gen.input_tokens_details.text_tokens
        tool_usage.image_gen.output_tokens_details.text_tokens
        tool_usage.image_gen.cached_tokens_details.cached_text_tokens""",
    ),
    "Anthropic messages create": (
        {
            "usage": anthropic.types.Usage
            | anthropic.types.MessageDeltaUsage
            | anthropic.types.beta.BetaUsage
            | anthropic.types.beta.BetaMessageDeltaUsage
        },
        replies.message(),
        {
            "usage.input_tokens": (500, {}),
            "usage.output_tokens": (500, {}),
            "usage.cache_read_input_tokens": (50, {}),
            "usage.cache_creation_input_tokens": (50, {}),
            "usage.cache_creation.ephemeral_1h_input_tokens": (50, WRITTEN),
            "usage.server_tool_use.web_search_requests": (1, {}),
            "usage.service_tier": ("priority", {}),
            "usage.speed": ("fast", {}),
            "usage.inference_geo": ("us", {}),
            "usage.iterations[].type": ("message", TURN),
            "usage.iterations[].model": (OPUS, TURN),
            "usage.iterations[].input_tokens": (500, TURN),
            "usage.iterations[].output_tokens": (500, TURN),
            "usage.iterations[].cache_read_input_tokens": (50, TURN),
            "usage.iterations[].cache_creation_input_tokens": (50, TURN),
            "usage.iterations[].cache_creation.ephemeral_1h_input_tokens": (50, TURN_WRITTEN),
        },
        # A fallback credit moves tokens between the counts themselves.
        """usage.cache_creation.ephemeral_5m_input_tokens usage.server_tool_use.web_fetch_requests
        usage.iterations[].cache_creation.ephemeral_5m_input_tokens
        usage.output_tokens_details.thinking_tokens usage.fallback_credit.status.type
        usage.fallback_credit.status.reason usage.fallback_credit.status.remove_to_redeem[]""",
    ),
    "Gemini create": (
        {"usageMetadata": google.genai.types.GenerateContentResponseUsageMetadata},
        replies.gemini() | {"modelVersion": "gemini-3-flash-preview"},
        {
            "usageMetadata.promptTokenCount": (500, {}),
            "usageMetadata.candidatesTokenCount": (500, {}),
            "usageMetadata.thoughtsTokenCount": (50, {}),
            "usageMetadata.toolUsePromptTokenCount": (50, {}),
            "usageMetadata.cachedContentTokenCount": (50, {}),
            "usageMetadata.trafficType": ("PROVISIONED_THROUGHPUT", {}),
            "usageMetadata.serviceTier": ("priority", {}),
            **by_modality("promptTokensDetails", "AUDIO"),
            **by_modality("toolUsePromptTokensDetails", "AUDIO"),
            **by_modality(
                "candidatesTokensDetails", "IMAGE", modelVersion="gemini-2.5-flash-image"
            ),
            **by_modality(
                "cacheTokensDetails",
                "AUDIO",
                usageMetadata__cachedContentTokenCount=50,
                usageMetadata__promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 50}],
            ),
        },
        "usageMetadata.totalTokenCount",
    ),
    "boto3 converse create": (
        {
            "usage": botocore.session.get_session()
            .get_service_model("bedrock-runtime")
            .shape_for("TokenUsage")
        },
        replies.converse(),
        {
            "usage.inputTokens": (500, {}),
            "usage.outputTokens": (500, {}),
            "usage.cacheReadInputTokens": (50, {}),
            "usage.cacheWriteInputTokens": (50, {}),
            "usage.cacheDetails[].ttl": ("1h", BEDROCK_WRITTEN),
            "usage.cacheDetails[].inputTokens": (50, {"usage.cacheDetails[].ttl": "1h"}),
        },
        "usage.totalTokens",
    ),
}


def fields_of(kind, path):
    """The path on the wire of each plain value within a pydantic type or a botocore shape."""
    if getattr(kind, "type_name", None) == "structure":
        inner = [(member, f"{path}.{name}") for name, member in kind.members.items()]
    elif getattr(kind, "type_name", None) == "list":
        inner = [(kind.member, f"{path}[]")]
    elif (origin := typing.get_origin(kind)) is typing.Annotated:
        inner = [(typing.get_args(kind)[0], path)]
    elif origin not in (None, typing.Literal):
        each = f"{path}[]" if origin is list else path
        inner = [(member, each) for member in typing.get_args(kind) if member is not type(None)]
    elif hasattr(kind, "__value__"):  # a type alias
        inner = [(kind.__value__, path)]
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        kind.model_rebuild()
        fields = kind.model_fields.items()
        inner = [(field.annotation, f"{path}.{field.alias or name}") for name, field in fields]
    else:
        return {path}
    return {field for member, at in inner for field in fields_of(member, at)}


def having(document, path, value):
    if not path:
        return value
    key, _, rest = path.partition(".")
    document, name = document or {}, key.removesuffix("[]")
    if name == key:
        return document | {name: having(document.get(name), rest, value)}
    return document | {name: [having((document.get(name) or [None])[0], rest, value)]}


@pytest.mark.parametrize("form", FORMATS)
def test_no_field_of_a_usage_type_is_unaccounted_for(form):
    types, _, priced, free = FORMATS[form]
    fields = {field for name, kind in types.items() for field in fields_of(kind, name)}
    assert len(fields & priced.keys()) >= 4
    assert fields - priced.keys() - set(free.split()) == set()


@pytest.mark.parametrize("form", FORMATS)
def test_the_priced_fields_change_the_cost_and_the_free_ones_do_not(model_server, tracer, form):
    types, plain, priced, free = FORMATS[form]
    if "boto3" in form:  # an older botocore drops the fields that it does not know
        priced = {path: priced[path] for path in fields_of(types["usage"], "usage") & priced.keys()}

    def cost_with(fields):
        reply = plain
        for path, value in fields.items():
            reply = having(reply, path, value)
        model_server.replies(reply)
        with runspan.run("test") as run:
            FORMS[form].call(model_server.url)
        return run.cost_usd

    for path, (value, others) in priced.items():
        assert cost_with(others) not in (None, cost_with(others | {path: value})), path
    for path in free.split():
        others = TURN if "iterations" in path else {}
        assert cost_with(others | {path: 5}) == cost_with(others), path
