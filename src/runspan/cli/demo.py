"""`runspan demo`: records a scripted run through the library itself, and shows it."""

import argparse
import asyncio
import time
from dataclasses import replace
from typing import Any

from runspan.agent.agent import Agent
from runspan.agent.reply import LLMResponse, Message
from runspan.cli import reading
from runspan.devtools import terminal
from runspan.exporters.store import DEFAULT_PATH, SpanStore
from runspan.guard import RunspanError
from runspan.recording.free_steps import step
from runspan.testing.scripted import ScriptedLLM
from runspan.tracer import Tracer

_QUERY = "My headphones from order 1042 arrived broken. Can I get a refund?"
_NEXT = (
    ("runspan diagnose", "what went wrong, and the fix"),
    ("runspan ui", "the same run in a browser"),
    ("runspan exec python app.py", "trace your own program, unchanged"),
)


class _SlowLLM(ScriptedLLM):
    """Takes time over each reply, as a real model would."""

    async def chat(self, messages: list[Message], **kwargs: Any) -> LLMResponse:
        reply = await super().chat(messages, **kwargs)
        await asyncio.sleep(0.06 + 0.002 * (reply.usage or {})["completion_tokens"])
        return reply


def _model(name: str, *script: tuple[LLMResponse, int, int]) -> ScriptedLLM:
    replies = [
        replace(reply, usage={"prompt_tokens": read, "completion_tokens": written})
        for reply, read, written in script
    ]
    return _SlowLLM(replies, model=name, provider="openai")


def _support_agent(tracer: Tracer) -> Agent:
    call, attempts = ScriptedLLM.tool_call, []

    def find_order(order: int) -> dict[str, Any]:
        time.sleep(0.04)
        return {"item": "headphones", "paid": 89.0, "delivered": "3 days ago"}

    def search_docs(query: str) -> str:
        with step("rag_retrieve", query=query) as search:
            time.sleep(0.06)
            search.set(hits=3)
        return "Damaged goods are refunded within 30 days."

    def ask_policy(question: str) -> str:
        llm = _model(
            "gpt-6-luna",
            (call("search_docs", {"query": "damaged on arrival"}), 240, 16),
            (LLMResponse("Yes, in full, within 30 days."), 655, 21),
        )
        return Agent("policy", llm, tools=[search_docs], tracer=tracer).run(question)

    def refund(order: int, amount: float) -> dict[str, str]:
        attempts.append(order)
        if len(attempts) == 1:
            time.sleep(0.25)
            password = "made-up-" + "password"
            raise TimeoutError(f"no answer from postgres://shop:{password}@db/payments")
        time.sleep(0.07)
        return {"refund": "R-77", "state": "sent"}

    llm = _model(
        "gpt-6-sol",
        (call("find_order", {"order": 1042}), 412, 18),
        (call("ask_policy", {"question": "Refund for damage?"}), 498, 24),
        (call("refund", {"order": 1042, "amount": 89.0}), 571, 22),
        (call("refund", {"order": 1042, "amount": 89.0}), 640, 22),
        (LLMResponse("Sorry about that! I have refunded $89.00 (reference R-77)."), 702, 58),
    )
    return Agent("support", llm, tools=[find_order, ask_policy, refund], tracer=tracer)


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_json_option(parser)


def main(arguments: argparse.Namespace) -> int:
    tracer = Tracer(exporters=[SpanStore()])
    # Loaded now, or the first model call would seem to be the slow one.
    tracer.prices.find("openai", "gpt-6-sol")
    result = _support_agent(tracer).run(_QUERY, result_format="object")
    stored = tracer.flush()
    tracer.close()
    if not stored:
        raise RunspanError(f"cannot write {DEFAULT_PATH}: run the demo in a folder of your own")
    with reading.opened(None) as source:
        run = source.load(result.trace_id)
    if arguments.json:
        reading.print_json(run.to_dict())
        return 0
    console = terminal.new_console()
    terminal.print_run(console, run)
    console.print(f"\nThis run was scripted, and is stored in {DEFAULT_PATH}. Next:")
    terminal.print_lines(console, [[(f"  {words:<28}", "cyan"), (use, "")] for words, use in _NEXT])
    return 0
