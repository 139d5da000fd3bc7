"""Replies that bill for more than one model's tokens: each is priced rightly, or partial."""

import genai_prices
import pytest

import runspan
from tests.instrumentation.clients.test_parts import require_bedrocks_hosted_tools
from tests.support import provider_replies as replies
from tests.support.model_server import chat_completion, event_stream
from tests.support.provider_forms import FORMS, asking

SONNET, OPUS, HAIKU, SOL = "claude-sonnet-4-5", "claude-opus-4-5", "claude-haiku-5-5", "gpt-6.1-sol"
CLAUDE, RESPONSES = "Anthropic messages create", "OpenAI responses create"
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
RUN_CODE = {"type": "server_tool_use", "id": "s1", "name": "bash_code_execution", "input": {}}
DRAWING = {"image_gen": {"input_tokens": 50, "output_tokens": 7000}}


def listed(model, inputs=100, outputs=20):
    usage = genai_prices.Usage(input_tokens=inputs, output_tokens=outputs)
    return float(genai_prices.calc_price(usage, model).total_price)


def turn(kind, inputs=100, outputs=20, **more):
    return {"type": kind, "input_tokens": inputs, "output_tokens": outputs} | more


def claude(*turns, model=SONNET, usage=None, **fields):
    counts = replies.TOKENS | {"iterations": list(turns)} | (usage or {})
    return CLAUDE, replies.message(usage=counts, model=model) | fields


def fallback(category, outputs=0):
    block = {"type": "fallback", "from": {"model": OPUS}, "to": {"model": SONNET}}
    return claude(
        turn("message", 500, outputs, model=OPUS),
        turn("fallback_message", model=SONNET),
        content=[block | {"trigger": {"type": "refusal", "category": category}}],
    )


def refusal(category):
    details = {"type": "refusal", "category": category}
    return claude(usage={"output_tokens": 0}, stop_reason="refusal", stop_details=details)


def response(**fields):
    return RESPONSES, replies.response(model=SOL, **fields)


def chat(message=None, model=SOL, **usage):
    reply = chat_completion(model=model)
    reply["choices"][0]["message"] |= message or {}
    return "OpenAI chat.completions create", reply | {"usage": reply["usage"] | usage}


def grounded(**metadata):
    candidates = [{"groundingMetadata": metadata, "finishReason": "STOP"}]
    reply = replies.gemini() | {"candidates": candidates, "modelVersion": "gemini-3.5-flash"}
    return "Gemini create", reply


def converse(*content, **fields):
    output = {"message": {"role": "assistant", "content": list(content)}}
    return "boto3 converse create", replies.converse() | {"output": output} | fields


def guarded(**usage):
    assessed = {"g1": {"invocationMetrics": {"usage": usage}}}
    return converse(trace={"guardrail": {"inputAssessment": assessed}})


def written_for_12h():
    details = {"cache_write_tokens": 100, "cache_write_tokens_details": {"ttl_12h_tokens": 100}}
    return response(usage=replies.TOKENS | {"input_tokens_details": details})


NOVA = (100 * 0.035 + 20 * 0.14) / 1e6
WHOLE = {
    "an advisor": (
        claude(turn("message"), turn("advisor_message", 900, 80, model=OPUS), turn("message")),
        2 * listed(SONNET) + listed(OPUS, 900, 80),
    ),
    "short prompts that add up to a long one": (
        claude(turn("compaction", 90_000), turn("message", 23_000), model=HAIKU),
        listed(HAIKU, 90_000) + listed(HAIKU, 23_000),
    ),
    "searches beside iterations": (
        claude(*[turn("message")] * 2, usage={"server_tool_use": {"web_search_requests": 1}}),
        2 * listed(SONNET) + 0.01,
    ),
    "a fallback in mid-answer": (fallback("cyber", 9), listed(OPUS, 500, 9) + listed(SONNET)),
    "a fallback after a billed refusal": (fallback("bio"), listed(OPUS, 500, 0) + listed(SONNET)),
    "a fallback after a free refusal": (fallback("cyber"), listed(SONNET)),
    "a free refusal": (refusal(None), 0),
    "a billed refusal": (refusal("bio"), listed(SONNET, 100, 0)),
    "a fetch": (claude(usage={"server_tool_use": {"web_fetch_requests": 3}}), listed(SONNET)),
    "three searches, one billed": (
        response(output=[SEARCH] * 3, tool_usage={"web_search": {"num_requests": 1}}),
        listed(SOL) + 0.01,
    ),
    "the image tool": (
        response(tool_usage=DRAWING, tools=[{"type": "image_generation", "model": "gpt-image-2"}]),
        listed(SOL) + listed("gpt-image-2", 50, 7000),
    ),
    "an MCP call": (response(output=[{"type": "mcp_call", "name": "f"}]), listed(SOL)),
    "searches of the web and of images": (
        grounded(webSearchQueries=["a", "a", ""], imageSearchQueries=["b"]),
        listed("gemini-3.5-flash") + 0.028,
    ),
    "a guardrail's free policies": (guarded(wordPolicyUnits=1, topicPolicyUnits=0), NOVA),
    "extras with a stated cost": (chat(num_sources_used=3, cost_in_usd_ticks=10**9), 0.1),
}
# With the part of each that can be priced.
PARTIAL = {
    "an unlisted advisor": (
        claude(turn("message"), turn("advisor_message", model="novel")),
        listed(SONNET),
    ),
    "a fallback after a new kind of refusal": (fallback("novel"), listed(SONNET)),
    "a new counter": (
        claude(usage={"server_tool_use": {"novel_requests": 1, "web_search_requests": 1}}),
        listed(SONNET) + 0.01,
    ),
    "Claude's code execution": (claude(content=[RUN_CODE]), listed(SONNET)),
    "a 12-hour cache write": (written_for_12h(), (100 * 2.5 + 20 * 10) / 1e6),
    "the image tool's default model": (response(tool_usage=DRAWING), listed(SOL)),
    "an image without usage": (response(output=[{"type": "image_generation_call"}]), listed(SOL)),
    "a new tool's usage": (response(tool_usage={"novel": {"seconds": 4}}), listed(SOL)),
    "the code interpreter": (
        response(output=[{"type": "code_interpreter_call"}, SEARCH]),
        listed(SOL) + 0.01,
    ),
    "a hosted shell": (
        response(output=[{"type": "shell_call", "environment": {"type": "container_reference"}}]),
        listed(SOL),
    ),
    "a search model": (chat(model="gpt-4o-search-preview"), listed("gpt-4o-search-preview")),
    "xAI's sources": (chat(num_sources_used=3), listed(SOL)),
    "Perplexity's citations": (chat(citation_tokens=900), listed(SOL)),
    "Mistral's audio": (chat(prompt_audio_seconds=60), listed(SOL)),
    "Groq's tools": (chat({"executed_tools": [{"type": "browser_search"}]}), listed(SOL)),
    "Maps": (
        grounded(webSearchQueries=["a"], groundingChunks=[{"maps": {"title": "Oslo"}}]),
        listed("gemini-3.5-flash"),
    ),
    "Nova's grounding": (
        converse({"toolUse": {"type": "server_tool_use", "name": "nova_grounding"}}),
        NOVA,
    ),
    "a guardrail": (guarded(topicPolicyUnits=1), NOVA),
}


def run_of(model_server, form, reply, **options):
    runspan.init(exporters=[], **options)
    model_server.replies(reply)
    with runspan.run("test") as run:
        (FORMS[form] if isinstance(form, str) else form).call(model_server.url)
    return run


@pytest.mark.parametrize("name", WHOLE)
def test_each_part_is_at_its_own_rate(model_server, name):
    case, cost = WHOLE[name]
    run = run_of(model_server, *case)
    assert (run.cost_usd, run.cost_partial) == (pytest.approx(cost), False)


@pytest.mark.parametrize("name", PARTIAL)
def test_what_has_no_price_makes_the_run_partial_and_a_cap_counts_the_rest(
    model_server, tracer, name
):
    if name == "Nova's grounding":
        require_bedrocks_hosted_tools()
    (form, reply), priced = PARTIAL[name]
    model_server.replies(reply)
    limits = runspan.RunLimits(max_cost_usd=1e-9)
    with pytest.raises(runspan.RunLimitExceeded) as refused, runspan.run("t", limits=limits) as run:
        for _ in range(2):
            FORMS[form].call(model_server.url)

    assert (run.cost_usd, run.cost_partial, run.usage.partial) == (None, True, False)
    assert refused.value.used == pytest.approx(priced)


def test_an_advisor_is_counted_alike_in_a_stream_and_in_stated_usage(model_server):
    (_, reply), cost = WHOLE["an advisor"]
    events = replies.message_events()
    events[-2]["usage"] = reply["usage"]
    streamed = run_of(model_server, "Anthropic messages streamed", event_stream(events, named=True))
    tracer = runspan.init(exporters=[])
    with runspan.run("test") as stated:
        tracer.emit({"type": "llm_call", "model": SONNET, "usage": reply["usage"]})

    for run in (streamed, stated):
        assert (run.usage.total_tokens, run.cost_usd) == (1220, pytest.approx(cost))


def test_own_prices_apply_to_each_share_and_a_fee_only_once(model_server):
    rates = {"input_per_million": 1, "output_per_million": 1}
    prices = {SONNET: rates | {"per_call": 1}, OPUS: rates}
    assert run_of(model_server, *WHOLE["an advisor"][0], prices=prices).cost_usd == 1.00122


def test_a_12_hour_cache_write_may_be_given_a_price(model_server):
    rates = {"input_per_million": 2, "output_per_million": 10, "cache_write_12h_per_million": 5}
    assert run_of(model_server, *written_for_12h(), prices={SOL: rates}).cost_usd == 0.0007


def test_code_execution_is_free_beside_a_filtering_web_tool(model_server):
    tools = [{"type": "web_search_20260209", "name": "web_search"}]
    request = {"model": SONNET, "max_tokens": 9, "messages": [], "tools": tools}
    form = FORMS[CLAUDE]._replace(ask=asking("messages.create", request))
    run = run_of(model_server, form, claude(content=[RUN_CODE])[1])
    assert run.cost_usd == pytest.approx(listed(SONNET))
