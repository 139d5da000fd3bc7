"""Runs for the web page to show, recorded through the real OpenAI SDK under a made-up clock."""

import json
import time
from contextlib import contextmanager, suppress
from unittest import mock

import openai

import runspan
from tests.support.model_server import ModelServer, Reply, chat_completion

INSTRUCTIONS = "You are the support agent of a bicycle shop. Check the policy before you refund."
QUESTION = "Order 4417 arrived with a cracked frame. Can I get a refund?"


class Recorder:
    def __init__(self, server):
        self.server, self.client = server, server.openai(max_retries=2)
        self.now_ns = time.time_ns()

    def wait(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def ask(self, messages, text="", *, calls=(), model="gpt-4o", seconds=1, tokens=900, busy=0):
        """One model call, after `busy` answers of 429. The reply joins `messages`."""
        written = 20 + 23 * len(calls) + len(text) // 3
        usage = {"prompt_tokens": tokens, "completion_tokens": written}

        def answer(request):
            self.wait(seconds)
            return chat_completion(text, tool_calls=calls, model=model, usage=usage)

        self.server.replies(*[self.refusal(429, "Rate limit reached")] * busy, answer)
        reply = self.client.chat.completions.create(model=model, messages=messages)
        messages.append(reply.choices[0].message.model_dump(exclude_none=True))

    def refusal(self, status, message):
        def answer(request):
            self.wait(0.2)
            headers = {"content-type": "application/json", "retry-after-ms": "600"}
            return Reply({"error": {"message": message}}, status, headers)

        return answer

    def use(self, messages, name, result, *, seconds=0.1, **arguments):
        """One tool call, which raises `result` if that is an exception."""

        @runspan.tool(name=name)
        def tool(**_):
            self.wait(seconds)
            if isinstance(result, Exception):
                raise result
            return result

        content = json.dumps(tool(**arguments))
        messages.append({"role": "tool", "tool_call_id": "call_0", "content": content})

    def retrieve(self, query, hits):
        with runspan.step("rag_retrieve", query=query, hits=hits):
            self.wait(0.35)


@contextmanager
def recording(path, **options):
    tracer = runspan.init(exporters=[runspan.SpanStore(path)], capture_content=True, **options)
    with ModelServer() as server:
        recorder = Recorder(server)
        with (
            mock.patch("time.time_ns", lambda: recorder.now_ns),
            mock.patch("openai._base_client.time", wraps=time, sleep=recorder.wait),
        ):
            yield recorder
    assert tracer.flush(timeout=60)
    tracer.close()


def opening(question):
    return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]


def failed_refund(r):
    """Two nested runs, a retried model call, an empty retrieval, and a tool that sinks the run."""
    chat, small = opening(QUESTION), {"model": "gpt-4o-mini"}
    refund = {"order_id": 4417, "amount": 1249.0, "currency": "EUR", "reason": "damaged"}
    with suppress(TimeoutError), runspan.run("support", query=QUESTION, user_id="u-381") as run:
        r.ask(chat, calls=[("lookup_order", {"order_id": 4417})], seconds=1.1, tokens=812)
        order = {"item": "Gravel bike, 56 cm", "total": 1249.0, "status": "delivered"}
        r.use(chat, "lookup_order", order, seconds=0.32, order_id=4417)
        r.ask(chat, "I will check the policy and the photos.", seconds=0.9, tokens=1034)
        with runspan.run("policy-check", query="Is transit damage refundable?"):
            inner = opening("Is transit damage refundable?")
            r.retrieve("cracked frame refund", hits=0)
            r.ask(inner, "Search for: damaged in transit", seconds=0.6, tokens=420, **small)
            r.retrieve("damaged in transit", hits=4)
            r.ask(inner, "Yes, in full, within 30 days.", seconds=1.2, tokens=2210, busy=2, **small)
        with runspan.run("photo-review", query="Do the photos show damage?"):
            inner = opening("Do the photos show damage?")
            r.use(inner, "fetch_photos", ["frame.jpg", "box.jpg"], seconds=0.7, ticket="T-9082")
            r.ask(inner, "The down tube is cracked, and the box is torn.", seconds=2.1, tokens=2875)
        r.ask(chat, calls=[("check_stock", {"sku": "GRV-56"})], seconds=0.8, tokens=1390)
        r.use(chat, "check_stock", {"in_stock": 0}, seconds=0.18, sku="GRV-56")
        r.ask(chat, calls=[("issue_refund", refund)], seconds=1.3, tokens=1562)
        timeout = TimeoutError("the payment service did not answer within 3 s")
        r.use(chat, "issue_refund", timeout, seconds=3, **refund)
    return run


def answered(r, name="order-status", question="Where is order 5120?", seconds=0.9):
    chat = opening(question)
    with runspan.run(name, query=question) as run:
        r.ask(chat, calls=[("track_parcel", {"order_id": 5120})], seconds=seconds, tokens=640)
        r.use(chat, "track_parcel", {"city": "Lyon", "due": "Friday"}, seconds=0.4, order_id=5120)
        r.ask(chat, "It is in Lyon, and due on Friday.", seconds=1.2, tokens=round(790 * seconds))
    return run


def refused_key(r):
    question = "Summarise the open tickets"
    r.server.replies(r.refusal(401, "Incorrect API key provided"))
    with suppress(openai.AuthenticationError), runspan.run("triage", query=question) as run:
        r.client.chat.completions.create(model="gpt-4o", messages=opening(question))
    return run


def long_run(r, steps):
    """Nested runs of 100 rows each. The last page that is fetched fails."""
    usage = {"prompt_tokens": 900, "completion_tokens": 60}
    with suppress(ValueError), runspan.run("crawler", query="Index the catalogue") as run:
        for first in range(0, steps, 100):
            with runspan.run(f"batch-{first // 100}"):
                for page in range(first + 1, first + 100):
                    if page % 2 == 0:
                        with runspan.step("llm_call", model="gpt-4o-mini", usage=usage):
                            r.wait(0.3 + page % 7 / 10)
                    else:
                        result = ValueError("no such page") if page == steps - 1 else "indexed"
                        r.use([], "fetch_page", result, url=f"/catalogue/{page}")
    return run
