import asyncio
import inspect
import json
from datetime import datetime
from typing import ClassVar

from LightAgent import LightAgent, LightSwarm, core

from tests.agents.scene import ANSWER, INSTRUCTIONS, MODEL, QUESTION, SESSION, Scene
from tests.support.model_server import event_stream

IS_ASYNC = hasattr(LightAgent, "astream")


class Noon(datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2027, 1, 1, 12, tzinfo=tz)


core.datetime = Noon  # its prompt has the time to the second, and requests are compared


def described(function):
    function.tool_info = {
        "tool_name": function.__name__,
        "tool_description": function.__doc__,
        "tool_params": [
            {"name": name, "description": "", "type": "string", "required": True}
            for name in inspect.signature(function).parameters
        ],
    }
    return function


def counted_early(reply):
    """LightAgent leaves a stream at its finish reason, so only usage that comes with it is seen."""

    def moved(request):
        made = reply(request)
        if not request.json().get("stream"):
            return made
        *chunks, last, counts = [json.loads(each[len("data:") :]) for each in made.body[:-1]]
        return event_stream([*chunks, last | {"usage": counts["usage"]}], done=True)

    return moved


class Agents(Scene):
    ways = ("sync", "streamed", *("async", "streamed async") * IS_ASYNC)
    has_sessions = "session_id" in inspect.signature(LightAgent.run).parameters

    def agent(self, name, tools=()):
        server = {"model": MODEL, "api_key": "x", "base_url": self.url}
        tools = [*map(described, tools)]
        return LightAgent(name=name, instructions=INSTRUCTIONS, tools=tools, **server)

    def calls(self, tool, arguments):
        return counted_early(super().calls(tool, arguments))

    def answers(self, text):
        return [counted_early(reply) for reply in super().answers(text)]

    def ask(self, way, tools):
        agent = self.agent("forecaster", tools)
        options = {"session_id": SESSION} if self.has_sessions else {}

        async def read():
            return [piece async for piece in agent.astream(QUESTION, **options)]

        if way == "sync":
            return agent.run(QUESTION, **options)
        if way == "async":
            return asyncio.run(agent.arun(QUESTION, **options))
        if way == "streamed":
            pieces = agent.run(QUESTION, stream=True, **options)
        else:
            pieces = asyncio.run(read())
        return "".join(map(text_of, pieces))

    def swarm(self, tools):
        swarm, manager = LightSwarm(), self.agent("manager")
        swarm.register_agent(manager, self.agent("forecaster", tools))
        choice = self.answers("transfer to forecaster")  # each agent first asks whose task it is
        replies = [*choice * 2, self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]
        return replies, lambda: swarm.run(manager, QUESTION)

    teams: ClassVar = {"swarm": swarm}


def text_of(piece):
    """A stream has the provider's chunks, and a dict for each tool's call and result."""
    if isinstance(piece, str):
        return piece
    return "".join(choice.delta.content or "" for choice in getattr(piece, "choices", ()))
