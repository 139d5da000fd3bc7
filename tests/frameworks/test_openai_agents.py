import asyncio
import subprocess
import sys

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, Runner, function_tool
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message
from agents.tracing import TracingProcessor
from openai.types.responses import ResponseCustomToolCall, ResponseFunctionShellToolCall

import runspan
from tests.support.agent_scene import calls, limited, says, types
from tests.support.model_server import Reply
from tests.support.secrets import PASSWORD

TREE = ["invoke_agent helper", "  chat gpt-4o-mini", "  execute_tool double", "  chat gpt-4o-mini"]


@function_tool
@runspan.tool
def double(x: int) -> int:
    return 2 * x


@pytest.fixture
def agent(model_server):
    def build(name="helper", **options):
        client = model_server.openai(asynchronous=True)
        model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", client)
        return Agent(name=name, model=model, **options)

    return build


def awaited(agent, text="double 21"):
    return asyncio.run(Runner.run(agent, text)).final_output


def blocking(agent, text="double 21"):
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    try:
        return Runner.run_sync(agent, text).final_output
    finally:
        loop.close()


def streamed(agent, text="double 21"):
    async def read():
        result = Runner.run_streamed(agent, text)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(read())


each_way = pytest.mark.parametrize("way", [awaited, blocking, streamed])


def test_the_responses_api_is_counted_once(spans, model_server):
    text = {"type": "output_text", "text": "Hi", "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    usage = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
    body = {"id": "resp_1", "object": "response", "model": "gpt-4o-mini", "status": "completed"}
    model_server.replies(body | {"output": [message | {"content": [text]}], "usage": usage})
    model = agents.OpenAIResponsesModel("gpt-4o-mini", model_server.openai(asynchronous=True))
    assert awaited(Agent(name="helper", model=model)) == "Hi"
    assert (spans.outline(), spans.tokens()) == (TREE[:2], 11)


@each_way
def test_a_model_with_no_sdk_is_one_span(spans, way):
    assert way(Agent(name="helper", model=ScriptedModel([[assistant_message("Hi")]]))) == "Hi"
    assert spans.outline() == ["invoke_agent helper", "  chat ScriptedModel"]


@each_way
def test_a_handoff_starts_a_nested_run(spans, agent, model_server, way):
    model_server.replies(calls("transfer_to_helper"), calls("double", {"x": 1}), says())
    way(agent("triage", handoffs=[agent(tools=[double])]))
    start = ["invoke_agent triage", "  chat gpt-4o-mini", "  handoff helper"]
    assert spans.outline() == start + [f"  {line}" for line in TREE]
    assert spans.named("invoke_agent triage").attributes["runspan.run.total_tokens"] == 360
    handoff = spans.tracer.events[1]
    assert (handoff["source_agent"], handoff["target_agent"]) == ("triage", "helper")


@each_way
def test_an_error_after_a_handoff_fails_both_runs(spans, agent, model_server, way):
    model_server.replies(calls("transfer_to_helper"), Reply({"error": {"message": "no"}}, 400))
    with pytest.raises(Exception, match="400"):
        way(agent("triage", handoffs=[agent()]))
    failed = {span.name for span in spans.all if span.error}
    assert failed == {"invoke_agent triage", "invoke_agent helper", "chat gpt-4o-mini"}


def test_an_agent_used_as_a_tool_is_under_that_tool(spans, agent, model_server):
    model_server.replies(calls("ask", {"input": "why"}), says())
    awaited(agent("boss", tools=[agent().as_tool("ask", "Ask the helper")]))
    assert spans.outline()[2:5] == [
        "  execute_tool ask",
        "    invoke_agent helper",
        "      chat gpt-4o-mini",
    ]


@each_way
def test_guardrails_are_steps_with_their_verdict(spans, agent, model_server, way):
    @agents.input_guardrail(run_in_parallel=False)
    def on_topic(context, agent, text):
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    @agents.output_guardrail
    def polite(context, agent, text):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    model_server.replies(says())
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        way(agent(input_guardrails=[on_topic], output_guardrails=[polite]))
    assert spans.outline() == [
        "invoke_agent helper [error]",
        *("  guardrail on_topic", "  chat gpt-4o-mini", "  guardrail polite"),
    ]
    verdicts = [(e["stage"], e["triggered"]) for e in spans.tracer.events if "triggered" in e]
    assert verdicts == [("input", False), ("output", True)]


def test_a_tool_error_that_the_model_is_told_of_is_a_failure(spans, agent, model_server):
    @function_tool
    def login(password: str) -> str:
        raise PermissionError(f"{password} is wrong")

    model_server.replies(calls("login", {"password": PASSWORD}), says())
    assert awaited(agent(tools=[login])) == "Done"
    assert spans.named("execute_tool login").attributes["error.type"] == "PermissionError"
    assert PASSWORD not in repr(spans.all)


def test_a_tool_of_an_mcp_server_is_one_call(spans, agent, model_server):
    server = (
        "from mcp.server import MCPServer\n"
        "server = MCPServer('sums')\n"
        "@server.tool()\n"
        "def double(x: int) -> int: return 2 * x\n"
        "server.run()"
    )

    async def run():
        command = {"command": sys.executable, "args": ["-c", server]}
        async with MCPServerStdio(command, client_session_timeout_seconds=60) as sums:
            await Runner.run(agent(mcp_servers=[sums]), "double 21")

    model_server.replies(calls("double", {"x": 21}), says())
    asyncio.run(run())
    assert spans.outline(foreign=False) == TREE


class Collector(TracingProcessor):
    def __init__(self):
        self.seen = []

    def on_span_end(self, span):
        self.seen.append(span.span_data.type)

    def _ignore(self, *_):
        pass

    on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = _ignore


def test_the_sdks_own_tracing_and_requests_are_unchanged(agent, model_server):
    def observe():
        agents.set_trace_processors([collector := Collector()])  # in place of the upload
        agents.set_tracing_disabled(False)
        model_server.replies(calls("transfer_to_helper"), calls("double", {"x": 1}), says())
        try:
            awaited(agent("triage", handoffs=[agent(tools=[double])]))
        finally:
            agents.set_tracing_disabled(True)
        return collector.seen, [request.body for request in model_server.requests[-3:]]

    untraced = observe()
    tracer = runspan.init(exporters=[runspan.MemoryExporter()])
    assert observe() == untraced
    assert "handoff" in untraced[0]
    assert types(tracer.events) == ["llm_call", "handoff", "llm_call", "tool_call", "llm_call"]


@pytest.mark.parametrize(
    ("limit", "requests"), [({"max_llm_calls": 3}, 3), ({"max_tool_calls": 1}, 2)]
)
@each_way
def test_limits_stop_a_loop_and_are_not_retried(spans, agent, model_server, way, limit, requests):
    asked = []
    retry = agents.ModelRetrySettings(max_retries=3, policy=lambda _: asked.append(1) or True)
    model_server.replies(calls("double", {"x": 1}))
    with pytest.raises(runspan.RunLimitExceeded, match=next(iter(limit))), limited(**limit):
        way(agent(tools=[double], model_settings=agents.ModelSettings(retry=retry)))
    assert (len(model_server.requests), asked) == (requests, [])


@each_way
def test_a_limit_inside_a_tool_is_not_told_to_the_model(spans, agent, model_server, way):
    model_server.replies(calls("ask", {"input": "why"}))
    boss = agent("boss", tools=[agent().as_tool("ask", "")], tool_use_behavior="stop_on_first_tool")
    with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=1):
        way(boss)


def test_an_applications_own_agents_package_is_left_alone(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").touch()
    (tmp_path / "agents/run.py").touch()
    (tmp_path / "agents/tool.py").write_text("print('imported')")
    program = "import runspan; runspan.init(exporters=[]); import agents.run"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_custom_and_shell_tools_have_their_arguments_and_errors(spans):
    def refuse(request):
        raise OSError("no shell here")

    shout = agents.CustomTool("shout", "Shout.", lambda context, text: text.upper())
    custom = ResponseCustomToolCall(type="custom_tool_call", call_id="1", name="shout", input="hi")
    shell = ResponseFunctionShellToolCall(
        type="shell_call", id="s", call_id="2", action={"commands": ["ls"]}, status="completed"
    )
    model = ScriptedModel([[custom], [shell], [assistant_message("Done")]])
    awaited(Agent(name="helper", model=model, tools=[shout, agents.ShellTool(executor=refuse)]))
    shouted, listed = [event for event in spans.tracer.events if event["type"] == "tool_call"]
    assert (shouted["params"], shouted["result"]) == ({"input": "hi"}, "HI")
    assert (listed["params"]["action"]["commands"], listed["error_type"]) == (["ls"], "OSError")


def test_a_cancelled_stream_leaves_no_span_open(spans, agent, model_server):
    @function_tool
    async def wait() -> str:
        waiting.set()
        await asyncio.Event().wait()

    async def cancel():
        result = Runner.run_streamed(agent("triage", handoffs=[agent(tools=[wait])]), "go")
        await waiting.wait()
        result.cancel()
        async for _ in result.stream_events():
            pass

    waiting = asyncio.Event()
    model_server.replies(calls("transfer_to_helper"), calls("wait"))
    asyncio.run(cancel())
    interrupted = {span.name for span in spans.all if span.status == "interrupted"}
    assert interrupted == {"invoke_agent triage", "invoke_agent helper", "execute_tool wait"}


def test_concurrent_runs_keep_apart(spans, agent, model_server):
    def reply(request):
        first = len(request.json()["messages"]) == 1
        return (calls("double", {"x": 1}) if first else says())(request)

    async def together(helper):
        await asyncio.gather(*[Runner.run(helper, "go") for _ in range(5)])

    model_server.replies(reply)
    asyncio.run(together(agent(tools=[double])))
    assert spans.outline() == TREE * 5
