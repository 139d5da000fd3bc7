"""A run for each FastAPI request, under a daily budget, with a streamed answer too.

OTEL_SERVICE_NAME=support uvicorn fastapi_app:app --port 8000

TRACE_REQUESTS=1 turns on FastAPI's own tracing, and each run then sits under its request's span.
"""

import os
from typing import Annotated

import assistant
from fastapi import Body, FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from log_ids import log_with_ids
from openai import AsyncOpenAI

import runspan

Question = Annotated[str, Body(embed=True)]

runspan.init()
log_with_ids()
# FastAPI's log records would carry exception text that runspan does not mask.
app = FastAPI(telemetry={"auto_configure": bool(os.environ.get("TRACE_REQUESTS")), "logs": False})
client = AsyncOpenAI()


def limits_for(request: Request) -> runspan.RunLimits:
    """Each caller has a daily budget, in all workers together. Key yours by the signed-in user."""
    dollars = float(os.environ.get("DAILY_USD", 5))
    daily = runspan.Budget(f"caller:{request.client.host}", max_cost_usd=dollars, per="day")
    return runspan.RunLimits(budgets=[daily])


@app.exception_handler(runspan.RunLimitExceeded)
def refuse(_request: Request, refusal: runspan.RunLimitExceeded):
    if refusal.resets_at is None:  # such as a store that is out of reach
        return JSONResponse({"error": "Try again later"}, 503)
    return JSONResponse({"error": "Today's budget is spent", "until": str(refusal.resets_at)}, 429)


@app.post("/ask")
def ask(question: Question, request: Request):
    options = {"query": question, "trace_carrier": request.headers, "limits": limits_for(request)}
    with runspan.run("support", **options) as run:
        run.set_reply(answer := assistant.answer(question))
        return {"answer": answer, "run_id": run.run_id}


@app.post("/stream")
async def stream(question: Question, request: Request):
    # A decorated function's run lasts until the body that it returns is sent, or the client leaves.
    @runspan.run(
        "support", query=question, trace_carrier=request.headers, limits=limits_for(request)
    )
    async def respond():
        # Asked before the response begins, so that a refusal can still be a 429.
        chunks = await client.chat.completions.create(
            model=assistant.MODEL,
            messages=[{"role": "user", "content": question}],
            stream=True,
            stream_options={"include_usage": True},  # without it, OpenAI reports no tokens
        )
        return StreamingResponse(words(chunks), media_type="text/plain")

    return await respond()


async def words(chunks):
    async with chunks:
        async for chunk in chunks:
            if chunk.choices and chunk.choices[0].delta.content:
                yield chunk.choices[0].delta.content
