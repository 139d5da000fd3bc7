"""What the tests of every framework share: a scripted model, and spans as an outline."""

import json

import runspan
from runspan.events.flat import to_event
from runspan.exporters.base import SpanSink
from tests.support.model_server import chat_completion, chat_stream


class Spans(SpanSink):
    def __init__(self):
        self.all = []

    def export_span(self, span):
        self.all.append(span)

    def named(self, name):
        (found,) = [span for span in self.all if span.name == name]
        return found

    def outline(self, *, foreign=True):
        """One indented line a span. A span whose parent is absent is at the margin."""
        runspan.process.run_deferred()
        known = {span.span_id for span in self.all}
        assert len(known) == len(self.all)

        def lines(spans, depth):
            for span in sorted(spans, key=lambda span: span.start_ns):
                verdict = "" if span.status == "success" else f" [{span.status}]"
                if is_shown := foreign or span.scope is None or to_event(span) is not None:
                    yield "  " * depth + span.name + verdict
                children = [child for child in self.all if child.parent_id == span.span_id]
                assert all(child.trace_id == span.trace_id for child in children)
                yield from lines(children, depth + is_shown)

        return list(lines([span for span in self.all if span.parent_id not in known], 0))

    def tokens(self):
        counts = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
        return sum(span.attributes.get(count, 0) for span in self.all for count in counts)


def says(text="Done", *tool_calls):
    """A reply in whichever form the request asks for. `tool_calls` are (name, arguments) pairs."""

    def reply(request):
        body = request.json()
        calls = [
            {
                "index": n,
                "id": f"call_{len(body['messages'])}_{n}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": given if isinstance(given, str) else json.dumps(given),
                },
            }
            for n, (name, given) in enumerate(tool_calls)
        ]
        if body.get("stream"):
            words = [{"tool_calls": [call]} for call in calls] or [text[:2], text[2:]]
            return chat_stream(words, finish="tool_calls" if calls else "stop")
        answer = chat_completion(text, tool_calls=tool_calls)
        if calls:
            answer["choices"][0]["message"]["tool_calls"] = calls
        return answer

    return reply


def calls(name, arguments=None):
    return says("", (name, arguments or {}))


def limited(**limits):
    return runspan.run("job", limits=runspan.RunLimits(**limits))


def types(events):
    return [event["type"] for event in events]


def conversation(span):
    """The text of a span's input message and output message; None for each that it lacks."""
    found = [span.attributes.get(f"gen_ai.{side}.messages") for side in ("input", "output")]
    return tuple(each and json.loads(each)[0]["parts"][0]["content"] for each in found)
