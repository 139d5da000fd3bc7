"""What providers send over a WebSocket, and how tests read the spans that come of it."""

import base64
import itertools
import json

import pytest

AUDIO = base64.b64encode(bytes(range(256)) * 40).decode()
MODEL = "gpt-4.1"
COST = pytest.approx((10 * 2 + 5 * 8) / 1e6)
_ids = itertools.count()


def response(text="Hello", *, lane=None, id=None, tokens=(10, 5), call=None, **fields):
    """The events of one response in the Responses format."""
    body = {"id": id or f"resp_{next(_ids)}", "object": "response", "model": MODEL, **fields}
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
    if call:
        item = {"type": "function_call", "call_id": "c1", "name": call, "arguments": '{"x": 2}'}
    usage = {
        "input_tokens": tokens[0],
        "output_tokens": tokens[1],
        "total_tokens": sum(tokens),
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {"status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": body | {"status": "in_progress", "output": []}},
        {"type": "response.output_text.delta", "delta": "" if call else text, "output_index": 0},
        {"type": "response.output_item.done", "item": item, "output_index": 0},
        {"type": "response.completed", "response": body | whole},
    ]
    return [event | {"stream_id": lane} if lane else event for event in events]


def answers_responses(event):
    if event.get("type") == "response.create":
        return response(lane=event.get("stream_id"), id="resp_same")


def error(code, message="No.", kind="invalid_request_error", **fields):
    return {"type": "error", "error": {"type": kind, "code": code, "message": message, **fields}}


# 60 text and 40 audio tokens in, of which 20 and 10 are cached; 10 text and 40 audio tokens out.
SPOKEN_COST = pytest.approx((40 * 4 + 30 * 32 + 30 * 0.4 + 10 * 16 + 40 * 64) / 1e6)


def spoken(text="Hello", *, id=None, beta=False, **fields):
    """The events of one response in the Realtime protocol."""
    id, prefix = id or f"resp_{next(_ids)}", "response." if beta else "response.output_"
    part = {"type": "audio" if beta else "output_audio", "transcript": text}
    cached = {"text_tokens": 20, "audio_tokens": 10}
    usage = {
        "input_tokens": 100,
        "output_tokens": 50,
        "total_tokens": 150,
        "input_token_details": {
            "text_tokens": 60,
            "audio_tokens": 40,
            "cached_tokens": 30,
            "cached_tokens_details": cached,
        },
        "output_token_details": {"text_tokens": 10, "audio_tokens": 40},
    }
    item = {"id": "item_1", "type": "message", "role": "assistant", "content": [part]}
    body = {"id": id, "object": "realtime.response", "metadata": fields.pop("metadata", None)}
    where = {"response_id": id, "item_id": "item_1", "output_index": 0, "content_index": 0}
    whole = {"status": "completed", "output": [item], "usage": usage, **fields}
    events = [
        {"type": "response.created", "response": body | {"status": "in_progress"}},
        {"type": f"{prefix}audio.delta", **where, "delta": AUDIO},
        {"type": f"{prefix}audio_transcript.delta", **where, "delta": text},
        {"type": "response.done", "response": body | whole},
    ]
    return [event | {"event_id": "event_1"} for event in events]


def until(socket, *last):
    """Read an SDK's connection up to an event of one of these types."""
    events = [socket.recv()]
    while events[-1].type not in last:
        events.append(socket.recv())
    return events


def model_spans(run):
    return [span for span in run.spans if span.kind == "CLIENT"]


def tokens(span):
    return tuple(span.attributes.get(f"gen_ai.usage.{way}_tokens") for way in ("input", "output"))


def said(span, way):
    """The content of each part of a span's `input` or `output`."""
    messages = json.loads(span.attributes[f"gen_ai.{way}.messages"])
    return [part.get("content", part["type"]) for each in messages for part in each["parts"]]


def needs(module, name):
    if not hasattr(pytest.importorskip(module), name):
        pytest.skip(f"this version has no {module}.{name}")
