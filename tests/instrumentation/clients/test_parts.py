"""Compatible servers' replies, hosted tools, files, and the settings that go with tools."""

import json

import botocore.session
import pytest

import runspan
from tests.support import provider_replies as replies
from tests.support.model_server import USAGE, chat_completion, chat_stream, event_stream
from tests.support.provider_forms import CLAUDE, FORMS, GEMINI, GPT, NOVA, asking
from tests.support.secrets import OPENAI_KEY

CHAT, RESPONSES, MESSAGES = "OpenAI chat.completions", "OpenAI responses", "Anthropic messages"
CONVERSE = "boto3 converse"
BEDROCK = botocore.session.get_session().get_service_model("bedrock-runtime")
REQUESTS = {
    CHAT: ("chat.completions.create", GPT),
    RESPONSES: ("responses.create", {"model": GPT["model"], "input": "Hi"}),
    MESSAGES: ("messages.create", CLAUDE),
    "Gemini": ("models.generate_content", GEMINI),
    CONVERSE: ("converse", NOVA),
}
DATA, FILE = "aW5saW5lIGRhdGE=", "file-6F2ksmvXxt4VdoqmHRw6kL"


@pytest.fixture
def span_of(model_server):
    def span_of(api, reply=None, *, capture=True, conversation_id=None, **arguments):
        runspan.init(exporters=[], capture_content=capture)
        form = FORMS[f"{api} {'create' if isinstance(reply, dict | None) else 'streamed'}"]
        if arguments:
            method, request = REQUESTS[api]
            form = form._replace(ask=asking(method, request | arguments))
        model_server.replies(reply or form.reply)
        with runspan.run("test", conversation_id=conversation_id) as run:
            form.call(model_server.url)
        return run.spans[0].attributes

    return span_of


def require_bedrocks_hosted_tools():
    if "type" not in BEDROCK.shape_for("ToolUseBlock").members:
        pytest.skip("this botocore drops what marks a tool as hosted")


def parts_in(attributes, side="output"):
    messages = json.loads(attributes[f"gen_ai.{side}.messages"])
    return [part for message in messages for part in message["parts"]]


def compact(reply):
    """As real servers write their events, which is what skimming looks for."""
    return reply._replace(
        body=[event.replace(b'": ', b'":').replace(b', "', b',"') for event in reply.body]
    )


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def test_content_may_be_a_list_of_parts(span_of):
    text = [{"type": "text", "text": "lo"}]
    deltas = [{"content": [thinking("H")]}, {"content": [thinking("m")]}, "H", "el"]
    whole = chat_completion([thinking("Hm"), {"type": "text", "text": "Hel"}, *text])
    for reply in (whole, compact(chat_stream([*deltas, {"content": text}]))):
        assert parts_in(span_of(CHAT, reply)) == [
            {"type": "reasoning", "content": "Hm"},
            {"type": "text", "content": "Hello"},
        ]


@pytest.mark.parametrize("capture", [False, True])
def test_usage_may_be_inside_a_choice(span_of, capture):
    words = [{"index": 0, "delta": {"content": "a"}}] * 5
    last = {
        "index": 0,
        "delta": {},
        "finish_reason": "stop",
        "usage": USAGE | {"cached_tokens": 60},
    }
    stream = event_stream([{"choices": [choice]} for choice in (*words, last)], done=True)
    get = span_of(CHAT, compact(stream), capture=capture).get
    counts = ("input_tokens", "output_tokens", "cache_read.input_tokens")
    assert [get(f"gen_ai.usage.{name}") for name in counts] == [100, 20, 60]


def piece(call_id, name, arguments, index=0):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


ONE, TWO, HEAD = '{"n": 1}', '{"n": 2}', '{"n": '
TWO_CALLS = {
    "whole": [piece("a", "f", ONE), piece("b", "f", TWO)],
    "in fragments": [piece("a", "f", HEAD), piece(None, None, "1}"), piece("b", "f", TWO)],
    "interleaved": [piece(*each) for each in [("a", "f", HEAD), ("b", "f", TWO), ("a", "", "1}")]],
    "without ids": [piece(None, "f", ONE), piece(None, "f", TWO)],
    "without an index": [
        piece("a", "f", HEAD, None),
        piece("", "", "1}", None),
        piece("b", "f", TWO, None),
    ],
    "with one id": [piece("a", "f", ONE), piece("a", "f", TWO, 1)],
    "with the name repeated": [piece("a", "f", HEAD), piece("a", "f", "1}"), piece("b", "f", TWO)],
    "with ever new ids": [piece("a", "f", HEAD), piece("x", None, "1}"), piece("b", "f", TWO)],
}


@pytest.mark.parametrize("name", TWO_CALLS)
def test_parallel_tool_calls_are_told_apart_whatever_their_index(span_of, name):
    answers = [compact(chat_stream(["Hm", *({"tool_calls": [each]} for each in TWO_CALLS[name])]))]
    if len(TWO_CALLS[name]) == 2:
        answers.append(chat_completion("Hm"))
        answers[1]["choices"][0]["message"]["tool_calls"] = TWO_CALLS[name]
    for reply in answers:
        calls = parts_in(span_of(CHAT, reply))[1:]
        assert [call["arguments"] for call in calls] == [{"n": 1}, {"n": 2}]
        assert span_of(CHAT, reply, capture=False)["runspan.response.tools"] == ("f", "f")


CODE, OUTPUT = {"code": "print(6 * 7)"}, f"forty-two {OPENAI_KEY}"
ITEMS = [
    {"type": "code_interpreter_call", "id": "s1", **CODE}
    | {"outputs": [{"logs": OUTPUT}, {"type": "image", "url": f"data:image/png;base64,{DATA}"}]},
    *replies.response()["output"],
]
PDF = {"type": "document", "source": {"type": "base64", "data": DATA}}
BLOCKS = [
    {"type": "server_tool_use", "id": "s1", "name": "code_execution", "input": CODE},
    {"type": "code_execution_tool_result", "tool_use_id": "s1"}
    | {"content": {"stdout": OUTPUT, "encrypted_content": DATA, "content": [PDF]}},
    {"type": "text", "text": "Hello"},
]
GEMINI_TURN = {
    "role": "model",
    "parts": [
        {"executableCode": CODE | {"language": "PYTHON"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": OUTPUT}},
        {"text": "Hello"},
    ],
}
USE = {"toolUseId": "s1", "name": "nova_code_interpreter", "type": "server_tool_use"}
RESULT = {"toolUseId": "s1", "type": "nova_code_interpreter_result"}
CONVERSE_TURN = {
    "role": "assistant",
    "content": [
        {"toolUse": USE | {"input": CODE}},
        {"toolResult": RESULT | {"content": [{"text": OUTPUT}]}},
        {"text": "Hello"},
    ],
}


def streamed_items():
    added = {"type": "response.output_item.added", "item": {"type": ITEMS[0]["type"], "id": "s1"}}
    last = {"type": "response.completed", "response": replies.response(output=ITEMS)}
    return compact(event_stream([added, last], named=True))


def streamed_blocks():
    first, *_, delta, stop = replies.message_events()
    blocks = [BLOCKS[0] | {"input": {}}, *BLOCKS[1:]]
    starts = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(blocks)
    ]
    inputs = [
        {"type": "content_block_delta", "index": 0}
        | {"delta": {"type": "input_json_delta", "partial_json": text}}
        for text in replies.fragments(CODE)
    ]
    return compact(event_stream([first, starts[0], *inputs, *starts[1:], delta, stop], named=True))


def streamed_converse():
    steps = [
        (0, "start", {"toolUse": USE}),
        (0, "delta", {"toolUse": {"input": json.dumps(CODE)}}),
        (1, "start", {"toolResult": RESULT}),
        (1, "delta", {"toolResult": [{"text": OUTPUT}]}),
        (2, "delta", {"text": "Hello"}),
    ]
    events = [
        (f"contentBlock{kind.title()}", {"contentBlockIndex": index, kind: block})
        for index, kind, block in steps
    ]
    events.append(("messageStop", {"stopReason": "end_turn"}))
    return replies.aws_stream([replies.aws_frame(*event) for event in events])


GEMINI_REPLY = replies.gemini() | {"candidates": [{"content": GEMINI_TURN, "finishReason": "STOP"}]}
HOSTED = {
    RESPONSES: (replies.response(output=ITEMS), streamed_items(), {"input": ITEMS}),
    MESSAGES: (
        replies.message() | {"content": BLOCKS},
        streamed_blocks(),
        {"messages": [{"role": "assistant", "content": BLOCKS}]},
    ),
    "Gemini": (GEMINI_REPLY, event_stream([GEMINI_REPLY]), {"contents": [GEMINI_TURN]}),
    CONVERSE: (
        replies.converse() | {"output": {"message": CONVERSE_TURN}},
        streamed_converse(),
        {"messages": [CONVERSE_TURN]},
    ),
}


@pytest.mark.parametrize("api", HOSTED)
def test_a_hosted_tool_is_the_same_record_in_a_reply_a_stream_and_a_prompt(span_of, api):
    if api == CONVERSE:
        require_bedrocks_hosted_tools()
    whole, streamed, request = HOSTED[api]
    attributes = span_of(api, whole)
    call, result, text = parts = parts_in(attributes)

    assert (call["type"], result["type"]) == ("server_tool_call", "server_tool_call_response")
    assert call["server_tool_call"]["arguments"]["code"] == CODE["code"]
    assert "forty-two" in str(result["server_tool_call_response"]["response"])
    assert (call.get("id"), text["content"]) == (result.get("id"), "Hello")
    assert DATA not in str(parts) and OPENAI_KEY[-12:] not in str(parts)
    assert attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert "runspan.response.tools" not in attributes
    assert "forty-two" not in str(span_of(api, whole, capture=False))

    assert parts_in(span_of(api, streamed)) == parts
    assert parts_in(span_of(api, **request), "input") == parts


def test_generated_media_is_noted_in_its_place_without_its_data(span_of):
    image = {"inlineData": {"mimeType": "image/png", "data": DATA}}
    content = {"role": "model", "parts": [{"text": "a"}, image, image, {"text": "b"}]}
    parts = parts_in(span_of("Gemini", replies.gemini() | {"candidates": [{"content": content}]}))
    blob = {"type": "blob", "modality": "image", "mime_type": "image/png"}
    assert parts == [{"type": "text", "content": "a"}, blob, blob, {"type": "text", "content": "b"}]

    drawn = replies.response(output=[{"type": "image_generation_call", "result": DATA}])
    call, blob = parts_in(span_of(RESPONSES, drawn))
    assert (call["name"], blob) == ("image_generation", {"type": "blob", "modality": "image"})


def test_geminis_grounding_is_a_hosted_search(span_of):
    reply = replies.gemini()
    found = {"webSearchQueries": ["rain"], "groundingChunks": [{"web": {"title": "Bergen"}}]}
    reply["candidates"][0]["groundingMetadata"] = found
    _, call, result = parts_in(span_of("Gemini", reply))
    assert call["server_tool_call"] == {"type": "google_search", "arguments": {"queries": ["rain"]}}
    assert result["server_tool_call_response"]["response"] == found["groundingChunks"]


@pytest.mark.parametrize(
    ("api", "key", "part", "modality"),
    [
        (CHAT, "messages", {"type": "file", "file": {"file_id": FILE}}, "document"),
        (RESPONSES, "input", {"type": "input_file", "file_id": FILE}, "document"),
        (RESPONSES, "input", {"type": "input_image", "file_id": FILE}, "image"),
        (MESSAGES, "messages", {"type": "image", "source": {"file_id": FILE}}, "image"),
    ],
)
def test_a_files_id_is_kept(span_of, api, key, part, modality):
    attributes = span_of(api, **{key: [{"role": "user", "content": [part]}]})
    assert parts_in(attributes, "input") == [
        {"type": "file", "modality": modality, "file_id": FILE}
    ]


SPEC = {"toolSpec": {"name": "f", "inputSchema": {"json": {}}}}


def calling(**config):
    return {"config": {"tool_config": {"function_calling_config": config}}}


@pytest.mark.parametrize(
    ("api", "arguments", "choice", "parallel"),
    [
        (CHAT, {"tool_choice": "none", "parallel_tool_calls": False}, "none", False),
        (CHAT, {"tool_choice": {"type": "function", "function": {"name": "f"}}}, "f", None),
        (
            CHAT,
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}},
            "auto",
            None,
        ),
        (
            RESPONSES,
            {"tool_choice": {"type": "file_search"}, "parallel_tool_calls": True},
            "file_search",
            True,
        ),
        (
            MESSAGES,
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            "required",
            False,
        ),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "f"}}, "f", None),
        ("Gemini", calling(mode="ANY"), "required", None),
        ("Gemini", calling(mode="ANY", allowed_function_names=["f"]), "f", None),
        (CONVERSE, {"toolConfig": {"tools": [SPEC], "toolChoice": {"any": {}}}}, "required", None),
    ],
)
def test_the_choice_of_tools_has_one_vocabulary(span_of, api, arguments, choice, parallel):
    get = span_of(api, capture=False, **arguments).get
    assert get("runspan.request.tool_choice") == choice
    assert get("runspan.request.parallel_tool_calls") is parallel


@pytest.mark.parametrize(
    ("api", "kind"), [(CHAT, "chat_completions"), (RESPONSES, "responses"), (MESSAGES, None)]
)
def test_a_span_says_which_of_openais_apis_was_called(span_of, api, kind):
    assert span_of(api).get("openai.api.type") == kind


@pytest.mark.parametrize("conversation", ["conv_1", {"id": "conv_1"}])
@pytest.mark.parametrize("own", [None, "mine"])
def test_a_conversation_of_responses_yields_to_the_runs_own(span_of, conversation, own):
    attributes = span_of(RESPONSES, conversation=conversation, conversation_id=own)
    assert attributes["gen_ai.conversation.id"] == (own or "conv_1")


def test_converse_names_its_guardrail_and_its_output_type(span_of):
    guardrail = {"guardrailIdentifier": "sgi5gkybzqak", "guardrailVersion": "1"}
    assert (
        span_of(CONVERSE, guardrailConfig=guardrail)["aws.bedrock.guardrail.id"] == "sgi5gkybzqak"
    )
    if "OutputConfig" in BEDROCK.shape_names:
        wanted = {"type": "json_schema", "structure": {"jsonSchema": {"schema": "{}"}}}
        attributes = span_of(CONVERSE, outputConfig={"textFormat": wanted})
        assert attributes["gen_ai.output.type"] == "json"
