import copy
import gc
import inspect
import pickle
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from itertools import permutations
from unittest import mock

import openai
import pytest
import wrapt
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import runspan
from runspan.recording.model_call import ModelCall
from tests.conftest import Backend
from tests.support import provider_replies as replies
from tests.support.forms import GPT
from tests.support.model_server import chat_stream
from tests.support.provider_forms import FORMS

CHAT = FORMS["OpenAI chat.completions create"]


def test_patching_is_repeatable_and_reversible(model_server):
    original = vars(openai._base_client.SyncAPIClient)["request"]
    runspan.init(exporters=[])
    tracer = runspan.init(exporters=[runspan.MemoryExporter()])
    for change, events in [
        (runspan.instrument, 1),
        (runspan.uninstrument, 1),
        (runspan.instrument, 2),
    ]:
        change()
        CHAT.call(model_server.url)
        assert len(tracer.events) == events
    runspan.uninstrument()
    assert vars(openai._base_client.SyncAPIClient)["request"] is original


def test_a_missing_target_is_one_warning_and_the_rest_is_traced(model_server, monkeypatch, caplog):
    monkeypatch.delattr(openai._base_client.AsyncAPIClient, "_sleep_for_retry")
    tracer = runspan.init(exporters=[runspan.MemoryExporter()])
    runspan.instrument()
    CHAT.call(model_server.url)
    assert ["AsyncAPIClient._sleep_for_retry" in message for message in caplog.messages] == [True]
    assert len(tracer.events) == 1


def test_init_imports_no_client_and_patches_one_that_is_imported_later(model_server):
    model_server.replies(replies.ollama())
    program = f"""
import sys, runspan
tracer = runspan.init(exporters=[runspan.MemoryExporter()])
heavy = "openai anthropic google.genai botocore ollama litellm genai_prices httpx httpx2".split()
print([name for name in heavy if name in sys.modules])
from ollama import Client
Client({model_server.url!r}).chat("llama3.2")
print(tracer.events[0]["usage"]["total_tokens"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n120\n"


@pytest.mark.parametrize("ending", ["create", "streamed", "stream() async", "raw"])
def test_anthropics_own_span_does_not_double_the_usage(model_server, backend, ending):
    tracer, form = runspan.init(), FORMS[f"Anthropic messages {ending}"]
    model_server.replies(form.reply)
    form.call(model_server.url)
    tracer.close()

    attributes = [span.attributes for span in backend.spans]
    assert sum(each.get("gen_ai.usage.input_tokens", 0) for each in attributes) == 100
    chats = [each for each in attributes if each.get("gen_ai.operation.name") == "chat"]
    assert sum("runspan.counted_by" not in each for each in chats) == len(tracer.events) == 1
    backend.tracer.start_span("afterwards").end()
    assert backend.span("afterwards")


@pytest.mark.parametrize("switch", ["sampler", "disabled"])
def test_with_export_off_calls_work_and_limits_hold(model_server, monkeypatch, switch):
    if switch == "disabled":
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    backend = Backend(sampler=ALWAYS_OFF) if switch == "sampler" else Backend()
    runspan.init(exporters=[], tracer_provider=backend.provider)
    with runspan.run("test", limits=runspan.RunLimits(max_tokens=100)):
        assert CHAT.call(model_server.url)[0].choices[0].message.content == "Hello"
        with pytest.raises(runspan.RunLimitExceeded):
            CHAT.call(model_server.url)
    assert backend.spans == []


def test_nothing_keeps_an_abandoned_stream_or_its_call(model_server, tracer, monkeypatch, request):
    calls, begin = weakref.WeakSet(), ModelCall.track
    monkeypatch.setattr(ModelCall, "track", lambda call: (calls.add(call), begin(call)))
    model_server.replies(chat_stream())
    client = CHAT.connect(model_server.url)
    # Collecting a dropped stream during a request can deadlock httpcore's pool, traced or not.
    request.addfinalizer(gc.enable)
    gc.disable()
    for read in range(20):
        stream = client.chat.completions.create(**GPT, stream=True)
        for _ in zip(range(read % 3), stream, strict=False):
            pass
    del stream
    gc.collect()
    assert [event["status"] for event in tracer.events] == ["interrupted"] * 20
    gc.collect()
    assert len(calls) == 0


def limited_calls(model_server, client=None):
    """How many of five requests get past a limit of two."""
    client, before = client or model_server.openai(), len(model_server.requests)
    with runspan.run("test", limits=runspan.RunLimits(max_llm_calls=2)) as run:
        with suppress(runspan.RunLimitExceeded):
            for _ in range(5):
                client.chat.completions.create(**GPT)
    assert run.usage.total_tokens == 240
    return len(model_server.requests) - before


@pytest.mark.parametrize("owner", [openai._base_client.SyncAPIClient, openai.OpenAI])
@pytest.mark.parametrize("order", list(permutations(["init", "wrap", "uninstrument", "unwrap"])))
def test_each_side_may_wrap_and_unwrap_in_any_order(model_server, owner, order):
    if order.index("init") > order.index("uninstrument"):
        order = [action for action in order if action != "uninstrument"]
    seen, done = [], []

    def peer(wrapped, instance, args, kwargs):
        seen.append(type(instance))
        return wrapped(*args, **kwargs)

    def unwrap():  # as OpenTelemetry's instrumentors do
        if "wrap" in done:
            owner.request = owner.request.__wrapped__

    actions = {
        "init": lambda: done.append(runspan.init(exporters=[runspan.MemoryExporter()])),
        "wrap": lambda: wrapt.wrap_function_wrapper(owner, "request", peer),
        "uninstrument": runspan.uninstrument,
        "unwrap": unwrap,
    }
    ours = theirs = False
    with mock.patch.object(owner, "request", inspect.getattr_static(owner, "request")):
        for action in order:
            actions[action]()
            done.append(action)
            ours = action == "init" or (ours and action != "uninstrument")
            theirs = action == "wrap" or (theirs and action != "unwrap")
            seen.clear()
            with runspan.run("test") as run:
                model_server.openai().chat.completions.create(**GPT)
            assert (seen, run.usage.total_tokens) == (
                [openai.OpenAI] * theirs,
                120 if ours else None,
            )
        runspan.uninstrument()


@pytest.mark.parametrize("options", [{}, {"autospec": True}, {"new": lambda *_, **__: None}])
def test_a_mock_that_is_in_place_at_init_does_not_switch_limits_off(model_server, options):
    with mock.patch("openai._base_client.SyncAPIClient.request", **options):
        runspan.init(exporters=[])
    assert limited_calls(model_server) == 2


def test_a_mock_made_after_init_is_called_as_it_would_be_without_us(model_server, tracer):
    with mock.patch("openai._base_client.SyncAPIClient.request") as request:
        with runspan.run("test"):
            assert openai._base_client.SyncAPIClient.request is request
    assert limited_calls(model_server) == 2


def test_a_patched_function_can_still_be_copied_and_pickled(tracer):
    for function in (threading.Thread.start, openai._base_client.SyncAPIClient.request):
        assert copy.deepcopy(function) == pickle.loads(pickle.dumps(function)) == function


@pytest.mark.parametrize("setup", [lambda: None, lambda: runspan.init(instrument=False)])
def test_a_run_that_could_see_no_client_has_unknown_totals(model_server, setup):
    setup()
    tracer = runspan.Tracer(exporters=[])
    with tracer.run("blind") as blind:
        FORMS["OpenAI chat.completions create"].call(model_server.url)
    with tracer.run("told") as told:
        tracer.emit({"type": "llm_call", "usage": {"input_tokens": 1, "output_tokens": 2}})
    runspan.instrument()
    with tracer.run("idle") as idle:
        pass

    assert (blind.usage.total_tokens, blind.cost_usd, blind.cost_partial) == (None, None, True)
    assert "runspan.run.total_tokens" not in blind.spans[-1].attributes
    assert (told.usage.total_tokens, told.usage.partial) == (3, False)
    assert (idle.usage.total_tokens, idle.cost_usd, idle.cost_partial) == (0, 0, False)
