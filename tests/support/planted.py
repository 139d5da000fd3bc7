"""Real runs of a tool loop on the openai SDK, each with one planted fault or none.

The set is model-labelled by construction: the code that plants a fault notes the step it lands on.
"""

import json
import random
from contextlib import suppress
from typing import NamedTuple

import openai

import runspan
from runspan.testing import ScriptedLLM
from tests.support.model_server import Reply, chat_completion, chat_stream


class Planted(NamedTuple):
    name: str
    run_id: str
    step: int | None
    code: str | None
    outcome: str | None


@runspan.tool
def lookup(item):
    if item == "broken":
        raise ConnectionError("the inventory is down")
    return f"{item} is in stock"


def refusal(status, message):
    headers = {"content-type": "application/json", "retry-after-ms": "1"}
    return Reply({"error": {"message": message}}, status, headers)


def prompt_of(tokens):
    usage = {"prompt_tokens": tokens, "completion_tokens": 9, "total_tokens": tokens + 9}
    return chat_completion(usage=usage)


class Scene:
    def __init__(self, server, client, seed):
        self.server, self.client, self.chance = server, client, random.Random(seed)
        self.step = None

    def plant(self):
        """The next step to end is the first bad one."""
        self.step = runspan.current_step() + 1
        return self

    def ask(self, *replies, **options):
        self.server.replies(*replies or [chat_completion()])
        client = self.client.with_options(max_retries=max(0, len(replies) - 1))
        messages = [{"role": "user", "content": "Is it in stock?"}]
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages, **options)

    def turn(self, arguments, *, bad=False):
        reply = self.ask(chat_completion(tool_calls=[("lookup", arguments)]))
        if bad:
            self.plant()
        return lookup(**json.loads(reply.choices[0].message.tool_calls[0].function.arguments))

    def work(self):
        for _ in range(self.chance.randrange(4)):
            self.turn({"item": f"part {self.chance.random()}"})


def recovered_tool(scene):
    with suppress(ConnectionError):
        scene.turn({"item": "broken"}, bad=True)
    scene.work()
    scene.ask()


def recovered_model(scene):
    with suppress(openai.APIError):
        scene.plant().ask(refusal(503, "overloaded"))
    scene.ask()


def cut_json(scene):
    reply = scene.plant().ask(chat_completion('{"in_stock": tr', finish="length"))
    json.loads(reply.choices[0].message.content)


def own_bug(scene):
    scene.ask()
    scene.plant()
    raise KeyError("answer")


def endless_loop(scene):
    scene.turn({"item": "bolt"})
    scene.turn({"item": "bolt"}, bad=True)
    while True:
        scene.turn({"item": "bolt"})


def endless_failures(scene):
    while True:
        with suppress(ConnectionError):
            scene.turn({"item": "broken"}, bad=scene.step is None)


def too_much_work(scene):
    try:
        while True:
            scene.turn({"item": f"part {scene.chance.random()}"})
    finally:
        scene.plant()
        scene.step -= 1  # the refusal is a step, and has ended


def search(scene, hits):
    if not hits:
        scene.plant()
    with runspan.step("rag_retrieve", query="bolts") as found:
        found.set(hits=hits)
    scene.ask()


def swelling(scene, *last):
    scene.ask()
    scene.plant().ask(prompt_of(60_000))
    scene.ask(*last)


def abandoned_stream(scene):
    with scene.plant().ask(chat_stream(), stream=True) as stream:
        next(stream)


def nested_failure(scene):
    @runspan.tool
    def delegate():
        with runspan.run("helper"):
            scene.ask(refusal(401, "Incorrect API key provided"))

    scene.plant()
    delegate()


def emitted(scene, **event):
    scene.plant()
    with runspan.step(event.pop("type"), **event):
        pass
    scene.ask()


def nested_success(scene):
    llm = ScriptedLLM(["Yes"], usage={"prompt_tokens": 5, "completion_tokens": 1})
    runspan.Agent("helper", llm).run("Is it in stock?")
    scene.ask()


def _asks(*replies):
    return lambda scene: scene.plant().ask(*replies)


_TOO_LONG = refusal(400, "This model's maximum context length is 128000 tokens.")
_BUSY = refusal(429, "Slow down")
FAULTS = {
    "healthy": (lambda scene: scene.ask(), None, None),
    "healthy search": (lambda scene: search(scene, 4), None, None),
    "healthy stream": (lambda scene: list(scene.ask(chat_stream(), stream=True)), None, None),
    "healthy nested": (nested_success, None, None),
    "healthy after one retry": (lambda scene: scene.ask(_BUSY, chat_completion()), None, None),
    "bad key": (_asks(refusal(401, "Incorrect API key provided")), "model_auth", "fatal"),
    "rate limit": (_asks(_BUSY), "model_rate_limit", "fatal"),
    "overflow": (_asks(_TOO_LONG), "context_overflow", "fatal"),
    "outage": (_asks(refusal(500, "Internal error")), "model_error", "fatal"),
    "outage, recovered": (recovered_model, "model_error", "recovered"),
    "tool raises": (lambda scene: scene.turn({"item": "broken"}, bad=True), "tool_failed", "fatal"),
    "tool raises, recovered": (recovered_tool, "tool_failed", "recovered"),
    "wrong argument": (
        lambda scene: scene.turn({"sku": 1}, bad=True),
        "invalid_tool_arguments",
        "fatal",
    ),
    "cut reply": (_asks(chat_completion(finish="length")), "reply_truncated", "unresolved"),
    "cut JSON": (cut_json, "reply_truncated", "fatal"),
    "filtered": (_asks(chat_completion(finish="content_filter")), "reply_filtered", "unresolved"),
    "own bug": (own_bug, "run_exception", "fatal"),
    "loop": (endless_loop, "repeated_call", None),
    "failing loop": (endless_failures, "tool_failed", "recovered"),
    "limit": (too_much_work, "limit_hit", "fatal"),
    "empty search": (lambda scene: search(scene, 0), "empty_retrieval", None),
    "retry storm": (_asks(_BUSY, _BUSY, _BUSY, chat_completion()), "retry_storm", None),
    "growth": (swelling, "context_growth", None),
    "growth, then overflow": (lambda scene: swelling(scene, _TOO_LONG), "context_growth", None),
    "abandoned stream": (abandoned_stream, "stream_interrupted", None),
    "nested failure": (nested_failure, "model_auth", "fatal"),
    "denied": (
        lambda scene: emitted(scene, type="tool_call", tool="pay", status="denied"),
        "tool_blocked",
        None,
    ),
    "partial": (
        lambda scene: emitted(scene, type="tool_call", tool="ls", status="partial"),
        "tool_partial",
        None,
    ),
    "degraded": (lambda scene: emitted(scene, type="summarize_failed"), "summarize_failed", None),
}


def record_runs(server, *, each=2):
    """Recorded by the default tracer."""
    planted = []
    with server.openai() as client:
        for name, (act, code, outcome) in FAULTS.items():
            for number in range(each):
                scene = Scene(server, client, f"{name} {number}")
                limits = runspan.RunLimits(max_llm_calls=8)
                with suppress(Exception), runspan.run(name, limits=limits) as run:
                    scene.work()
                    act(scene)
                planted.append(Planted(name, run.run_id, scene.step, code, outcome))
    return planted
