"""Trace Detective against a real model and a real Jaeger."""

import json
from contextlib import suppress

import runspan
from runspan.devtools import diagnose_trace
from tests.e2e import servers

# A model this small cannot keep to a format unaided. The test is of the plumbing, not the verdict.
TEXT = {"type": "string", "minLength": 1, "maxLength": 40}
FIELDS = {
    "healthy": {"const": False},
    "first_bad_step": {"enum": [1, 2]},
    **dict.fromkeys(["what_went_wrong", "root_cause", "suggested_fix"], TEXT),
    "confidence": {"enum": ["low", "medium", "high"]},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}


class GuidedClient(runspan.LLMClient):
    async def chat(self, messages):
        shape = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA}}
        self.reply = await super().chat(
            messages, response_format=shape, temperature=0, max_tokens=400
        )
        return self.reply


@runspan.tool
def fetch(city):
    raise TimeoutError("the weather service did not answer")


def failed_run(tracer):
    with suppress(TimeoutError), tracer.run("forecast") as run:
        fetch("Oslo")
    return run


def test_a_real_model_gives_a_verdict(tracer):
    run = failed_run(tracer)
    with servers.llama_server() as llama:
        llm = GuidedClient("openai", llama.model, api_key="none", base_url=llama.openai_url)
        diagnosed, verdict = diagnose_trace(tracer.events, llm)
    said = json.loads(llm.reply.content, strict=False)
    assert diagnosed.run_id == run.run_id and llm.reply.usage["prompt_tokens"] > 200
    assert (verdict.first_bad_step, verdict.root_cause) == (
        said["first_bad_step"],
        said["root_cause"],
    )
    assert [event["type"] for event in tracer.events] == ["tool_call", "run_error"]


def test_a_run_is_read_back_from_jaeger(monkeypatch):
    with servers.jaeger() as jaeger:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", jaeger.otlp_http)
        tracer = runspan.init()
        run = failed_run(tracer)
        assert tracer.flush(30)
        jaeger.whole_run(run.otel_trace_id)
        fetched, verdict = diagnose_trace(f"{jaeger.url}/trace/{run.otel_trace_id}")
    assert (fetched.run_id, fetched.agent, fetched.status) == (run.run_id, "forecast", "error")
    assert verdict == diagnose_trace(tracer.events)[1]
