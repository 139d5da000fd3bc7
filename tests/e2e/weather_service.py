"""A web service with a real tool-calling loop, whose tool handles secrets in every way it can."""

import json
import os

from fastapi import FastAPI, Request
from openai import OpenAI

import runspan

runspan.init(
    service_name="weather",
    exporters=[runspan.OTelExporter(), runspan.JsonlExporter("events.jsonl"), runspan.SpanStore()],
)
app = FastAPI(telemetry={"auto_configure": os.environ["OWN_TRACING"] == "yes", "logs": False})
client = OpenAI()
SECRETS = json.loads(os.environ["SECRETS"])

CITY = {"type": "string", "enum": ["Oslo"]}
PARAMETERS = {"type": "object", "properties": {"city": CITY}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]


@runspan.tool
def weather(city, api_key, note, broken):
    if broken:
        raise ConnectionError(f"no route to postgres://app:{SECRETS['exception']}@db/weather")
    return f"Rain in {city}. Read with {SECRETS['result']}"


@app.post("/ask")
def ask(request: Request, broken: bool = False):
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
    settings = {"model": "smol", "temperature": 0, "messages": messages}
    with runspan.run("forecaster", trace_carrier=request.headers) as run:
        first = client.chat.completions.create(
            **settings, tools=TOOLS, tool_choice="required", max_tokens=60
        )
        call = first.choices[0].message.tool_calls[0]
        try:
            result = weather(
                **json.loads(call.function.arguments),
                api_key=SECRETS["named argument"],
                note=f"signed in as {SECRETS['argument']}",
                broken=broken,
            )
        except ConnectionError:
            result = "The forecast is unavailable."
        messages.append({"role": "assistant", "tool_calls": [call.model_dump()]})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        *_, last = client.chat.completions.create(
            **settings, max_tokens=12, stream=True, stream_options={"include_usage": True}
        )
    return {"run_id": run.run_id, "tokens": [first.usage.total_tokens, last.usage.total_tokens]}
