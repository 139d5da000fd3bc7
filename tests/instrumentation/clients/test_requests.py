"""Settings, tools and a whole conversation, in each provider's spelling."""

import asyncio
import base64
import json

import pytest

import runspan
from runspan.wire.hosts import server_at
from tests.support.forms import GPT, asking
from tests.support.provider_forms import CLAUDE, FORMS, GEMINI, LLAMA, NOVA
from tests.support.secrets import OPENAI_KEY

PIXELS = b"pixels" * 1000
ENCODED = base64.b64encode(PIXELS).decode()
DATA_URL = f"data:image/png;base64,{ENCODED}"
TEXT, SYSTEM, CITY = f"Look; my key is {OPENAI_KEY}", "Be brief.", {"city": "Oslo"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "description": "Today's"}
FUNCTION = {"type": "function", "function": TOOL | {"parameters": SCHEMA}}
REQUESTS = {
    "OpenAI chat.completions create": asking(
        "chat.completions.create",
        GPT
        | {
            "messages": [
                {"role": "system", "content": SYSTEM},
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": TEXT},
                        {"type": "image_url", "image_url": {"url": DATA_URL}},
                    ],
                },
                {
                    "role": "assistant",
                    "tool_calls": [
                        {
                            "id": "c1",
                            "type": "function",
                            "function": {"name": "weather", "arguments": json.dumps(CITY)},
                        }
                    ],
                },
                {"role": "tool", "tool_call_id": "c1", "content": "rain"},
            ]
        },
        tools=[FUNCTION],
        max_completion_tokens=64,
        temperature=0.5,
    ),
    "OpenAI responses create": asking(
        "responses.create",
        {"model": "gpt-4o-mini", "instructions": SYSTEM},
        input=[
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": TEXT},
                    {"type": "input_image", "image_url": DATA_URL},
                ],
            },
            {
                "type": "function_call",
                "call_id": "c1",
                "name": "weather",
                "arguments": json.dumps(CITY),
            },
            {"type": "function_call_output", "call_id": "c1", "output": "rain"},
        ],
        tools=[{"type": "function", "parameters": SCHEMA} | TOOL],
        max_output_tokens=64,
        temperature=0.5,
    ),
    "Anthropic messages create": asking(
        "messages.create",
        CLAUDE
        | {
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": TEXT},
                        {
                            "type": "image",
                            "source": {
                                "type": "base64",
                                "media_type": "image/png",
                                "data": ENCODED,
                            },
                        },
                    ],
                },
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": CITY}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "rain"}],
                },
            ]
        },
        system=SYSTEM,
        tools=[TOOL | {"input_schema": SCHEMA}],
        extra_body={"temperature": 0.5},
    ),
    "Gemini create": asking(
        "models.generate_content",
        GEMINI
        | {
            "contents": [
                {
                    "role": "user",
                    "parts": [
                        {"text": TEXT},
                        {"inline_data": {"mime_type": "image/png", "data": PIXELS}},
                    ],
                },
                {"role": "model", "parts": [{"function_call": {"name": "weather", "args": CITY}}]},
                {
                    "role": "user",
                    "parts": [
                        {"function_response": {"name": "weather", "response": {"result": "rain"}}}
                    ],
                },
            ]
        },
        config={
            "system_instruction": SYSTEM,
            "max_output_tokens": 64,
            "temperature": 0.5,
            "tools": [{"function_declarations": [TOOL | {"parameters": SCHEMA}]}],
        },
    ),
    "boto3 converse create": asking(
        "converse",
        NOVA
        | {
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {"text": TEXT},
                        {"image": {"format": "png", "source": {"bytes": PIXELS}}},
                    ],
                },
                {
                    "role": "assistant",
                    "content": [{"toolUse": {"toolUseId": "c1", "name": "weather", "input": CITY}}],
                },
                {
                    "role": "user",
                    "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "rain"}]}}],
                },
            ]
        },
        system=[{"text": SYSTEM}],
        inferenceConfig={"maxTokens": 64, "temperature": 0.5},
        toolConfig={"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SCHEMA}}}]},
    ),
    "ollama chat create": asking(
        "chat",
        LLAMA
        | {
            "messages": [
                {"role": "system", "content": SYSTEM},
                {"role": "user", "content": TEXT, "images": [PIXELS]},
                {
                    "role": "assistant",
                    "tool_calls": [{"function": {"name": "weather", "arguments": CITY}}],
                },
                {"role": "tool", "content": "rain"},
            ]
        },
        tools=[FUNCTION],
        options={"num_predict": 64, "temperature": 0.5},
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_is_read_into_the_standard_shape(model_server, name):
    runspan.init(exporters=[], capture_content=True)
    model_server.replies(FORMS[name].reply)
    with runspan.run("test") as run:
        FORMS[name]._replace(ask=REQUESTS[name]).call(model_server.url)

    get = run.spans[0].attributes.get
    assert (get("gen_ai.request.max_tokens"), get("gen_ai.request.temperature")) == (64, 0.5)
    assert get("runspan.request.tools") == ("weather",)
    (tool,) = json.loads(get("gen_ai.tool.definitions"))
    assert (tool["description"], list(tool["parameters"]["properties"])) == ("Today's", ["city"])

    messages = json.loads(get("gen_ai.input.messages"))
    assert len(messages) == get("runspan.request.message_count")
    parts = json.loads(get("gen_ai.system_instructions", "[]"))
    system, text, image, call, result = parts + [p for each in messages for p in each["parts"]]
    assert system == {"type": "text", "content": SYSTEM}
    assert text["content"].startswith("Look; my key is ")
    assert (image["type"], image["modality"], "content" in image) == ("blob", "image", False)
    assert (call["type"], call["name"], call["arguments"]) == ("tool_call", "weather", CITY)
    assert (result["type"], "rain" in str(result["response"])) == ("tool_call_response", True)
    assert OPENAI_KEY[-12:] not in repr(run.spans) and ENCODED[:16] not in repr(run.spans)


@pytest.mark.parametrize("name", ["OpenAI chat.completions create", "Anthropic messages create"])
def test_an_earlier_reply_may_be_passed_back_as_the_sdks_own_object(model_server, name):
    runspan.init(exporters=[], capture_content=True)
    model_server.replies(FORMS[name].reply)
    client = FORMS[name].connect(model_server.url)
    (reply,) = asyncio.run(FORMS[name].use(client))
    with runspan.run("test") as run:
        if "OpenAI" in name:
            client.chat.completions.create(**GPT | {"messages": [reply.choices[0].message]})
        else:
            client.messages.create(
                **CLAUDE | {"messages": [{"role": "assistant", "content": reply.content}]}
            )

    assert json.loads(run.spans[0].attributes["gen_ai.input.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Hello"}]}
    ]


def test_a_huge_request_stays_bounded_and_valid(model_server):
    runspan.init(exporters=[], capture_content=True)
    image = {"type": "image_url", "image_url": {"url": "DATA:image/png;base64," + "A" * 6_000_000}}
    messages = [{"role": "user", "content": f"{n} " + 'a "quoted" word ' * 300} for n in range(300)]
    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "description": "word " * 2000}}
        for n in range(50)
    ]
    with runspan.run("test") as run, model_server.openai() as client:
        everything = [*messages, {"role": "user", "content": [image]}]
        client.chat.completions.create(model="gpt-4o-mini", messages=everything, tools=tools)

    get = run.spans[0].attributes.get
    kept = json.loads(get("gen_ai.input.messages"))
    assert (len(kept), len(json.loads(get("gen_ai.tool.definitions")))) == (301, 50)
    assert kept[-2]["parts"][0]["content"] == messages[-1]["content"]
    assert kept[-1]["parts"] == [{"type": "blob", "modality": "image", "mime_type": "image/png"}]
    assert len(repr(run.spans[0])) < 400_000


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://eu.api.openai.com/v1", "openai"),
        ("https://api.deepseek.com", "deepseek"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("https://openrouter.ai/api/v1", "openrouter"),
        ("https://api.x.ai/v1", "x_ai"),
        ("https://mine.openai.azure.com/openai/v1/", "azure.ai.openai"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gcp.gemini"),
        ("https://us-east5-aiplatform.googleapis.com/v1", "gcp.vertex_ai"),
        ("https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1", "aws.bedrock"),
        ("https://bedrock-mantle.us-west-2.api.aws/v1", "aws.bedrock"),
        ("http://localhost:11434/v1", "ollama"),
        ("https://notgroq.com/v1", None),
        ("https://api.groq.com.example/v1", None),
    ],
)
def test_the_providers_name_follows_the_host(url, provider):
    assert server_at(url).provider == provider
