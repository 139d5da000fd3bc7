"""What an LLM backend reads on a run's span."""

import json

import pytest

import runspan
from runspan.devtools.web.step_detail import step_detail
from runspan.testing import ScriptedLLM
from tests.support.agent_scene import Spans, conversation
from tests.support.secrets import OPENAI_KEY, PASSWORD

LONG = "Tell me more. " * 50


@pytest.fixture
def spans(backend):
    sink = Spans()
    sink.tracer = runspan.init(exporters=[sink, runspan.OTelExporter()], capture_content=True)
    return sink


def test_the_query_and_the_last_reply_reach_the_backend_as_messages(backend, spans):
    with runspan.run("job", query=LONG) as run:
        run.set_reply("A draft")
        run.set_reply("Done")
    exported = backend.span("invoke_agent job").attributes
    assert json.loads(exported["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": LONG}]}
    ]
    assert json.loads(exported["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "Done"}],
            "finish_reason": "stop",
        }
    ]
    assert len(exported["runspan.run.query"]) == 700


def test_with_content_off_there_are_none(tracer):
    with runspan.run("job", query="Hi") as run:
        run.set_reply("Done")
    assert conversation(run.spans[-1]) == (None, None)


def test_none_is_taken_from_a_model_call(spans, model_server):
    with runspan.run("job") as run:
        messages = [{"role": "user", "content": "Classify this"}]
        model_server.openai().chat.completions.create(model="gpt-4o-mini", messages=messages)
    assert list(map(conversation, run.spans)) == [("Classify this", "Hello"), (None, None)]


@pytest.mark.parametrize("stream", [False, True])
def test_the_agent_has_both(spans, stream):
    list(runspan.Agent("job", ScriptedLLM([LONG])).run("Hi", stream=stream))
    assert conversation(spans.named("invoke_agent job")) == ("Hi", LONG)


def test_they_are_masked_and_bounded(spans):
    login = runspan.tool(lambda password: None)
    with runspan.run("job", query=f"{LONG} {OPENAI_KEY} and {PASSWORD}") as run:
        login(PASSWORD)
        run.set_reply(LONG * 1000)
    asked, answered = conversation(run.spans[-1])
    assert asked == f"{LONG} *** and ***"
    assert 16_000 < len(answered) < 16_500


def test_a_structure_is_masked_json_as_it_was_when_given(spans):
    query = {"topic": LONG, "password": PASSWORD}
    with runspan.run("job", query=query) as run:
        query["topic"] = "changed"
        run.set_reply([1, 2])
    assert list(map(json.loads, conversation(run.spans[-1]))) == [
        {"topic": LONG, "password": "***"},
        [1, 2],
    ]


@pytest.mark.parametrize(
    ("error", "reason"), [(ValueError, "error"), (KeyboardInterrupt, "interrupted")]
)
def test_the_finish_reason_is_the_runs(spans, error, reason):
    with pytest.raises(error), runspan.run("job") as run:
        run.set_reply("Half")
        raise error
    (message,) = json.loads(run.spans[-1].attributes["gen_ai.output.messages"])
    assert message["finish_reason"] == reason


@pytest.mark.parametrize("capture", [False, True])
def test_an_exported_lifecycle_trace_has_them(capture):
    agent, sink = runspan.Agent("job", ScriptedLLM(["Done"])), Spans()
    agent.run("Hi", trace=True)
    tracer = runspan.Tracer(exporters=[sink], capture_content=capture)
    agent.export_trace_to(runspan.LightAgentExporter(tracer, agent_name="job"))
    expected = ("Hi", "Done") if capture else (None, None)
    assert conversation(sink.named("invoke_agent job")) == expected


def test_the_page_shows_each_once(spans):
    with runspan.run("job", query=LONG) as run:
        run.set_reply("Done")
    detail = step_detail(run.spans[-1])
    assert [each["parts"] for each in detail["messages"]] == [[{"text": LONG}], [{"text": "Done"}]]
    assert detail["blocks"] == []


@pytest.mark.parametrize("mark", ["runspan.run.outermost", "gen_ai.agent.invocation.root"])
def test_only_the_outermost_run_is_marked(spans, mark):
    with runspan.run("outer"), runspan.run("inner"):
        pass
    assert [span.attributes.get(mark) for span in spans.all] == [None, True]


def test_a_retrieval_is_a_client_span(backend, spans):
    with runspan.step("rag_retrieve", query="refunds"), runspan.step("rank"):
        spans.tracer.emit({"type": "rag_retrieve", "latency_ms": 5})
    assert [span.kind.name for span in backend.spans] == ["CLIENT", "INTERNAL", "CLIENT"]
