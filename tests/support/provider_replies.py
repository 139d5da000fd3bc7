"""Replies in each provider's wire format. By default: "Hello", for 100 tokens in and 20 out.

`calls` are (name, arguments) pairs. Streams send the arguments in fragments where providers do.
"""

import base64
import json
import struct
import zlib

from tests.support.model_server import USAGE, Reply, chat_completion, chat_stream, event_stream

WORDS = ("Hel", "lo")
CLAUDE = "claude-sonnet-4-5"
TOKENS = {"input_tokens": 100, "output_tokens": 20}
VECTOR = [0.5, 0.25, 1.0]


def fragments(arguments):
    text = json.dumps(arguments)
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def chat_stream_of_calls(calls):
    deltas = []
    for index, (name, arguments) in enumerate(calls):
        start = {"index": index, "id": f"call_{index}", "type": "function"}
        deltas.append(start | {"function": {"name": name, "arguments": ""}})
        deltas += [{"index": index, "function": {"arguments": a}} for a in fragments(arguments)]
    return chat_stream([{"tool_calls": [delta]} for delta in deltas], finish="tool_calls")


def text_completion(text="Hello", finish="stop", usage=USAGE):
    choice = {"index": 0, "text": text, "finish_reason": finish}
    head = {"id": "cmpl-1", "object": "text_completion", "created": 1}
    return head | {"model": "gpt-3.5-turbo-instruct", "choices": [choice], "usage": usage}


def text_completion_stream():
    return event_stream([text_completion("Hel", None, None), text_completion("lo")], done=True)


def embeddings():
    packed = base64.b64encode(struct.pack("3f", *VECTOR)).decode()
    return {
        "object": "list",
        "model": "text-embedding-3-small",
        "data": [{"object": "embedding", "index": 0, "embedding": packed}],
        "usage": {"prompt_tokens": 100, "total_tokens": 100},
    }


def response(text="Hello", calls=(), **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [
        {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}", "name": name}
        | {"arguments": json.dumps(arguments)}
        for n, (name, arguments) in enumerate(calls)
    ] or [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-4o-mini"}
    usage = TOKENS | {"total_tokens": 120}
    return head | {"status": "completed", "output": output, "usage": usage} | fields


def response_stream(words=WORDS, calls=()):
    whole = response("".join(words), calls)
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty = item | ({"arguments": ""} if calls else {"content": []})
        events.append(at | {"type": "response.output_item.added", "item": empty})
        if not calls:
            part = {"type": "output_text", "text": "", "annotations": []}
            events.append(at | {"type": "response.content_part.added", "part": part})
        kind = "function_call_arguments" if calls else "output_text"
        for delta in fragments(calls[index][1]) if calls else words:
            events.append(at | {"type": f"response.{kind}.delta", "delta": delta, "logprobs": []})
    events.append({"type": "response.completed", "response": whole})
    return event_stream([e | {"sequence_number": n} for n, e in enumerate(events)], named=True)


def message(text="Hello", calls=(), usage=TOKENS, model=CLAUDE):
    content = [
        {"type": "tool_use", "id": f"call_{n}", "name": name, "input": arguments}
        for n, (name, arguments) in enumerate(calls)
    ] or [{"type": "text", "text": text}]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    reason = "tool_use" if calls else "end_turn"
    return head | {"content": content, "stop_reason": reason, "stop_sequence": None, "usage": usage}


def message_events(words=WORDS, calls=(), usage=TOKENS):
    whole = message("", calls, usage)
    begun = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(whole["content"]):
        if calls:
            pieces = fragments(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            block = block | {"input": {}}
        else:
            deltas = [{"type": "text_delta", "text": word} for word in words]
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    last = {
        "delta": {"stop_reason": whole["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": usage["output_tokens"]},
    }
    return [*events, {"type": "message_delta"} | last, {"type": "message_stop"}]


def message_stream(*args, **kwargs):
    return event_stream(message_events(*args, **kwargs), named=True)


def gemini(text="Hello", calls=(), finish="STOP", **usage):
    parts = [
        {"functionCall": {"id": f"call_{n}", "name": name, "args": arguments}}
        for n, (name, arguments) in enumerate(calls)
    ] or [{"text": text}]
    candidate = {"content": {"role": "model", "parts": parts}}
    return {
        "candidates": [candidate | ({"finishReason": finish} if finish else {})],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20} | usage,
        "modelVersion": "gemini-2.5-flash",
        "responseId": "r1",
    }


def gemini_stream(words=WORDS, calls=()):
    """Each chunk has the running totals."""
    early = [gemini(word, finish=None, candidatesTokenCount=7) for word in words[:-1]]
    return event_stream([gemini(calls=calls)] if calls else [*early, gemini(words[-1])])


def aws_frame(kind, payload, message_type="event"):
    named = {":message-type": message_type, f":{message_type}-type": kind}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in (named | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_stream(frames):
    return Reply(frames, 200, {"content-type": "application/vnd.amazon.eventstream"})


def invoke_stream(chunks):
    encoded = [base64.b64encode(json.dumps(chunk).encode()).decode() for chunk in chunks]
    return aws_stream([aws_frame("chunk", {"bytes": text}) for text in encoded])


def converse(text="Hello", calls=(), **usage):
    content = [
        {"toolUse": {"toolUseId": f"call_{n}", "name": name, "input": arguments}}
        for n, (name, arguments) in enumerate(calls)
    ] or [{"text": text}]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120} | usage,
    }


def converse_stream(words=WORDS, calls=()):
    whole, events = converse(calls=calls), [("messageStart", {"role": "assistant"})]
    for index, (name, arguments) in enumerate(calls):
        at, use = {"contentBlockIndex": index}, {"toolUseId": f"call_{index}", "name": name}
        events.append(("contentBlockStart", at | {"start": {"toolUse": use}}))
        for piece in fragments(arguments):
            events.append(("contentBlockDelta", at | {"delta": {"toolUse": {"input": piece}}}))
    for word in () if calls else words:
        events.append(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}))
    events.append(("messageStop", {"stopReason": whole["stopReason"]}))
    events.append(("metadata", {"usage": whole["usage"], "metrics": {"latencyMs": 1}}))
    return aws_stream([aws_frame(*event) for event in events])


def ollama(text="Hello", calls=(), done=True):
    """Serves for both chat and generate."""
    said = {"role": "assistant", "content": "" if calls else text}
    if calls:
        said["tool_calls"] = [{"function": {"name": n, "arguments": a}} for n, a in calls]
    end = {"done_reason": "stop", "prompt_eval_count": 100, "eval_count": 20} if done else {}
    return {"model": "llama3.2", "message": said, "response": text, "done": done} | end


def ollama_stream(words=WORDS, calls=()):
    early = [ollama("", calls, False)] if calls else [ollama(word, done=False) for word in words]
    lines = [json.dumps(chunk).encode() + b"\n" for chunk in [*early, ollama("")]]
    return Reply(lines, 200, {"content-type": "application/x-ndjson"})


COHERE_BILL = {"billed_units": TOKENS, "tokens": {"input_tokens": 600, "output_tokens": 22}}


def cohere(calls=()):
    said = {"role": "assistant", "content": [{"type": "text", "text": "Hello"}]}
    if calls:
        called = chat_completion(tool_calls=calls)["choices"][0]["message"]["tool_calls"]
        said = {"role": "assistant", "tool_calls": called}
    reason = "TOOL_CALL" if calls else "COMPLETE"
    return {"id": "c1", "finish_reason": reason, "message": said, "usage": COHERE_BILL}


def cohere_stream(words=WORDS, calls=()):
    def event(kind, index=0, **said):
        return {"type": kind, "index": index, "delta": {"message": said}}

    events = [event("message-start", role="assistant", content=[], tool_calls=[]) | {"id": "c1"}]
    for index, (name, arguments) in enumerate(calls):
        start = {"id": f"call_{index}", "type": "function", "function": {"name": name}}
        events.append(event("tool-call-start", index, tool_calls=start))
        for piece in fragments(arguments):
            more = {"function": {"arguments": piece}}
            events.append(event("tool-call-delta", index, tool_calls=more))
    for word in () if calls else words:
        events.append(event("content-delta", content={"text": word}))
    end = {"finish_reason": cohere(calls)["finish_reason"], "usage": COHERE_BILL}
    return event_stream([*events, {"type": "message-end", "delta": end}], named=True)


def older_cohere():
    return {
        "text": "Hello",
        "generation_id": "g1",
        "finish_reason": "COMPLETE",
        "meta": COHERE_BILL,
    }


def older_cohere_stream():
    events = [{"event_type": "stream-start", "generation_id": "g1"}]
    events += [{"event_type": "text-generation", "text": word} for word in WORDS]
    events += [
        {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": older_cohere()}
    ]
    lines = [json.dumps(event).encode() + b"\n" for event in events]
    return Reply(lines, 200, {"content-type": "application/stream+json"})


def interaction(calls=()):
    steps = [
        {"type": "function_call", "id": f"call_{n}", "name": name, "arguments": arguments}
        for n, (name, arguments) in enumerate(calls)
    ] or [{"type": "model_output", "content": [{"type": "text", "text": "Hello"}]}]
    usage = {"total_input_tokens": 100, "total_output_tokens": 15, "total_thought_tokens": 5}
    head = {"id": "i1", "model": "gemini-2.5-flash", "usage": usage}
    return head | {"status": "requires_action" if calls else "completed", "steps": steps}


def interaction_stream():
    whole = interaction() | {"steps": None}
    events = [
        ("interaction.created", {"interaction": whole | {"status": "in_progress", "usage": None}}),
        ("step.start", {"index": 0, "step": {"type": "model_output"}}),
        *[("step.delta", {"index": 0, "delta": {"type": "text", "text": word}}) for word in WORDS],
        ("interaction.completed", {"interaction": whole}),
    ]
    return event_stream([{"event_type": kind} | event for kind, event in events], done=True)
