"""An MCP client, and a server in another process that calls a model. Then run `runspan show`."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer
from openai import OpenAI

import runspan

server = MCPServer("forecasts")


@server.tool()
def weather(city: str) -> str:
    """Today's weather in a city."""
    messages = [{"role": "user", "content": f"Guess today's weather in {city}."}]
    reply = OpenAI().chat.completions.create(model="gpt-6-luna", messages=messages)
    return reply.choices[0].message.content


async def ask():
    # MCP gives a server only a few of the client's variables, unless told otherwise.
    wanted = ("OPENAI_", "OTEL_")
    variables = {name: value for name, value in os.environ.items() if name.startswith(wanted)}
    command = StdioServerParameters(command=sys.executable, args=[__file__, "serve"], env=variables)
    async with Client(command) as client, runspan.run("forecaster"):
        result = await client.call_tool("weather", {"city": "Oslo"})
    print(result.content[0].text)


if "serve" in sys.argv:
    runspan.init(service_name="forecasts")
    server.run()
else:
    runspan.init()
    asyncio.run(ask())
