"""The agent behind each web example: a plain tool-calling loop on the openai SDK."""

import json
import logging
import os
import urllib.parse
import urllib.request

from openai import OpenAI

import runspan

MODEL = os.environ.get("MODEL", "gpt-6-luna")
# On Chat Completions, the default model takes tools only with its reasoning off.
SETTINGS = {"reasoning_effort": "none"} if MODEL == "gpt-6-luna" else {}
WEATHER_URL = os.environ.get("WEATHER_URL", "http://127.0.0.1:8001")
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]

client = OpenAI()
logger = logging.getLogger("assistant")


@runspan.tool
def weather(city: str) -> str:
    logger.info("asking for the weather in %s", city)
    # These headers put the other service's spans under this tool call.
    request = urllib.request.Request(
        f"{WEATHER_URL}/forecast?{urllib.parse.urlencode({'city': city})}",
        headers=runspan.current_trace_carrier() or {},
    )
    with urllib.request.urlopen(request, timeout=10) as response:
        return json.load(response)["forecast"]


def answer(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    for _ in range(5):
        reply = client.chat.completions.create(
            model=MODEL, messages=messages, tools=TOOLS, **SETTINGS
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            try:
                result = weather(**json.loads(call.function.arguments))
            except OSError as error:
                result = f"The weather service failed: {error}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I could not find out."
