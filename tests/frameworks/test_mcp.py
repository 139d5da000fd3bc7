import asyncio
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

import runspan
from tests.support.agent_scene import limited, types
from tests.support.secrets import PASSWORD

SERVER = """
import sys
import runspan
from mcp.server import MCPServer
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

exporters = [runspan.JsonlExporter("server.jsonl")]
if sys.argv[1] == "provider":
    one_line = lambda span: span.to_json(indent=None) + "\\n"
    file = ConsoleSpanExporter(out=open("backend.jsonl", "w"), formatter=one_line)
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(file))
    exporters.append(runspan.OTelExporter())
runspan.init(exporters=exporters)
server = MCPServer("sums")

@server.tool()
@runspan.tool
def double(x: int) -> int:
    with runspan.step("lookup"):
        return 2 * x

server.run()
"""


@pytest.fixture(autouse=True)
def forget_provider(monkeypatch):
    """The SDK's tracer remembers the provider of an earlier test."""
    monkeypatch.setattr("mcp.shared._otel._tracer._real_tracer", None)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def call(server, name="double", arguments=None, *, mode="auto", **options):
    async def ask():
        async with Client(server, mode=mode) as client:
            return await client.call_tool(name, arguments or {"x": 21}, **options)

    return asyncio.run(ask())


def remote(provider):
    path = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}  # MCP would not pass it on
    return StdioServerParameters(command=sys.executable, args=["-c", SERVER, provider], env=path)


@pytest.fixture
def local():
    server = MCPServer("sums")

    @server.tool()
    @runspan.tool
    def double(x: int) -> int:
        return 2 * x

    @server.tool()
    def login(password: str) -> str:
        raise PermissionError(f"{password} is wrong")

    @server.tool()
    def meta(ctx: Context) -> str:
        return json.dumps(ctx.request_context.meta)

    return server


def test_the_trace_crosses_processes_that_have_no_provider(spans, tmp_path):
    with runspan.run("job") as run:
        assert call(remote("none")).content[0].text == "42"
    (asked,) = run.events
    lookup, served = lines(tmp_path / "server.jsonl")
    assert (served["tool"], served["params"], served["result"]) == ("double", {"x": 21}, "42")
    assert (asked["tool"], asked["params"], asked["result"]) == ("double", {"x": 21}, "42")
    assert served["otel_trace_id"] == lookup["otel_trace_id"] == run.otel_trace_id
    sent = spans.named("MCP send tools/call double")
    assert (served["parent_span_id"], sent.parent_id) == (sent.span_id, asked["span_id"])
    assert lookup["parent_span_id"] == served["span_id"]


@pytest.mark.parametrize("client_has_provider", [False, True])
def test_a_servers_provider_gets_the_sdks_span_alone(request, tmp_path, client_has_provider):
    if client_has_provider:
        request.getfixturevalue("backend")
    runspan.init()
    with runspan.run("job") as run:
        call(remote("provider"))
    exported = [
        span
        for span in lines(tmp_path / "backend.jsonl")
        if span["context"]["trace_id"] == f"0x{run.otel_trace_id}"
    ]
    (served,) = [s for s in exported if s["attributes"].get("gen_ai.tool.name") == "double"]
    (lookup,) = [span for span in exported if span["name"] == "lookup"]
    assert served["name"] == "tools/call double"
    assert lookup["parent_id"] == served["context"]["span_id"]
    assert types(local := lines(tmp_path / "server.jsonl")) == ["lookup", "tool_call"]
    assert f"0x{local[1]['span_id']}" == served["context"]["span_id"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_server_in_the_same_process_is_one_call(spans, local, mode):
    with limited(max_tool_calls=1):
        assert call(local, mode=mode).content[0].text == "42"
    assert spans.outline(foreign=False) == ["invoke_agent job", "  execute_tool double"]


def test_a_tool_error_is_a_failure(spans, local):
    assert call(local, "login", {"password": PASSWORD}).is_error
    assert spans.outline(foreign=False) == ["execute_tool login [error]"]
    assert PASSWORD not in repr(spans.all)
    for side in ("execute_tool login", "tools/call login"):
        assert spans.named(side).attributes["mcp.method.name"] == "tools/call"
        assert spans.named(side).attributes["error.type"] == "tool_error"


def test_a_provider_gets_the_method_and_the_tool_error(backend, local):
    runspan.init()
    call(local, "login", {"password": PASSWORD})
    exported = backend.span("execute_tool login").attributes
    assert (exported["mcp.method.name"], exported["error.type"]) == ("tools/call", "tool_error")


def test_a_server_in_another_process_reports_a_tool_error(spans, tmp_path):
    with runspan.run("job") as run:
        assert call(remote("none"), arguments={"x": "many"}).is_error
    (served,) = lines(tmp_path / "server.jsonl")
    assert served["error_type"] == run.events[0]["error_type"] == "tool_error"


def test_the_callers_own_meta_is_kept(spans, local):
    mine = {"tenant": "a", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    seen = json.loads(call(local, "meta", meta=mine).content[0].text)
    assert seen.items() >= mine.items()
    given = {"tenant": "a"}
    seen = json.loads(call(local, "meta", meta=given).content[0].text)
    assert spans.all[-1].span_id in seen["traceparent"]
    assert given == {"tenant": "a"}


def test_the_callers_own_traceparent_reaches_another_process(spans, tmp_path):
    with runspan.run("job"):
        call(remote("none"), meta={"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"})

    served = lines(tmp_path / "server.jsonl")[-1]
    assert (served["otel_trace_id"], served["parent_span_id"]) == ("1" * 32, "2" * 16)


def test_a_limit_refuses_the_call(spans, local):
    async def ask():
        async with Client(local) as client:
            with pytest.raises(runspan.RunLimitExceeded), limited(max_tool_calls=0):
                await client.call_tool("double", {"x": 1})

    asyncio.run(ask())
    assert types(spans.tracer.events) == ["limit_hit", "run_error"]
