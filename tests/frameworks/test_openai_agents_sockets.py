"""The OpenAI Agents SDK's models that use a WebSocket."""

import asyncio

import agents
import pytest
from agents import Agent, Runner, function_tool
from agents.realtime import RealtimeAgent, RealtimeRunner

import runspan
from tests.support.agent_scene import limited
from tests.support.socket_replies import MODEL, SPOKEN_COST, error, model_spans, response, spoken
from tests.support.socket_server import KEY, SocketServer, in_turn


@function_tool
def double(x: int) -> int:
    return 2 * x


def run_agent(server, streamed=False, **options):
    async def main():
        model = agents.OpenAIResponsesWSModel(MODEL, server.openai(asynchronous=True))
        agent = Agent(name="helper", model=model, tools=[double], **options)
        try:
            if not streamed:
                return (await Runner.run(agent, "double 2")).final_output
            result = Runner.run_streamed(agent, "double 2")
            async for _ in result.stream_events():
                pass
            return result.final_output
        finally:
            await model.close()

    return asyncio.run(main())


@pytest.mark.parametrize("streamed", [False, True])
def test_each_call_is_counted_once(spans, streamed):
    with SocketServer(in_turn(response(call="double"), response("4"))) as server:
        with limited(max_llm_calls=2):
            assert run_agent(server, streamed) == "4"
    steps = [line.strip() for line in spans.outline()[2:]]
    assert steps == [f"chat {MODEL}", "execute_tool double", f"chat {MODEL}"]
    chats = [span for span in spans.all if span.kind == "CLIENT"]
    assert [span.attributes["server.port"] for span in chats] == [server.port] * 2
    assert spans.tokens() == 30


@pytest.mark.parametrize("streamed", [False, True])
def test_a_limit_stops_the_agent(spans, streamed):
    with SocketServer(lambda _: response(call="double")) as server:
        with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=1):
            run_agent(server, streamed)
    assert len(server.received) == 1


def test_a_retry_is_the_same_call(spans):
    retry = agents.ModelRetrySettings(
        max_retries=1, policy=lambda _: agents.RetryDecision(retry=True, delay=0)
    )
    answers = in_turn([error("overloaded", kind="server_error")], response("4"))
    with SocketServer(answers) as server, limited(max_llm_calls=1):
        assert run_agent(server, model_settings=agents.ModelSettings(retry=retry)) == "4"
    span = spans.named(f"chat {MODEL}")
    assert (span.status, span.attributes["runspan.retry_count"]) == ("success", 1)


@pytest.mark.parametrize("limit", [0, 1, 2])
@pytest.mark.parametrize("by", ["text", "voice"])
def test_a_realtime_session_is_traced_and_stops_at_its_limit(spans, by, limit):
    def answer(event):
        return spoken() if event["type"] in ("response.create", "input_audio_buffer.append") else ()

    async def talk(url):
        config = {"api_key": KEY, "url": f"{url}/v1/realtime?model=gpt-realtime"}
        config["initial_model_settings"] = {"model_name": "gpt-realtime"}
        async with await RealtimeRunner(RealtimeAgent("helper")).run(
            model_config=config
        ) as session:
            for _ in range(5):
                await (
                    session.send_message("Hi") if by == "text" else session.send_audio(bytes(9000))
                )
                async for event in session:
                    if event.type == "agent_end":
                        break

    with SocketServer(answer) as server:
        with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=limit) as run:
            asyncio.run(asyncio.wait_for(talk(server.url), 60))
    assert [span.attributes["runspan.cost_usd"] for span in model_spans(run)] == [
        SPOKEN_COST
    ] * limit


def test_a_realtime_tool_loop_stops_at_its_limit(spans):
    def answer(event):
        if event["type"] == "response.create":
            created, *_, done = spoken()
            call = {"type": "function_call", "id": f"item_{len(server.received)}", "name": "double"}
            call |= {"call_id": call["id"], "arguments": '{"x": 2}', "status": "completed"}
            where = {"event_id": "e", "response_id": created["response"]["id"], "output_index": 0}
            return [created, {"type": "response.output_item.done", "item": call, **where}, done]

    async def talk():
        config = {"api_key": KEY, "url": f"{server.url}/v1/realtime?model=gpt-realtime"}
        runner = RealtimeRunner(RealtimeAgent("helper", tools=[double]))
        async with await runner.run(model_config=config) as session:
            await session.send_message("Hi")
            async for _ in session:
                pass

    with SocketServer(answer) as server:
        with pytest.raises(runspan.RunLimitExceeded), limited(max_llm_calls=3):
            asyncio.run(asyncio.wait_for(talk(), 60))
    assert server.types().count("response.create") == 3
