"""Whatever a server puts in place of a part of its bill, reading the reply does not fail."""

import pytest

import runspan
from runspan.guard import swallowed
from runspan.recording.context import current_frame
from runspan.recording.model_call import ModelCall
from runspan.wire.anthropic_messages import Messages
from runspan.wire.bedrock import Converse
from runspan.wire.gemini import GenerateContent
from runspan.wire.hosts import Server
from runspan.wire.openai_chat import ChatCompletions
from runspan.wire.openai_responses import Responses
from tests.instrumentation.clients.test_parts import HOSTED
from tests.usage.test_bills import PARTIAL, WHOLE

FORMATS = {
    "OpenAI chat.completions": ChatCompletions,
    "OpenAI responses": Responses,
    "Anthropic messages": Messages,
    "Gemini": GenerateContent,
    "boto3 converse": Converse,
}
REPLIES = {name: case for name, (case, _) in (WHOLE | PARTIAL).items()}
REPLIES |= {api: (api, reply) for api, (reply, *_) in HOSTED.items()}


def spoiled(value):
    """Copies of `value`, each with one thing in it replaced."""
    yield from (None, "odd", -1, 1e300, True, [[]], {"odd": {}})
    if isinstance(value, dict):
        yield from (value | {key: odd} for key in value for odd in spoiled(value[key]))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], odd, *value[at + 1 :]] for odd in spoiled(item))


@pytest.mark.parametrize("name", REPLIES)
def test_any_part_of_a_reply_may_be_odd(name):
    form, reply = REPLIES[name]
    runspan.init(exporters=[], capture_content=True)
    for body in (each for each in spoiled(reply) if isinstance(each, dict)):
        with runspan.run("test", limits=runspan.RunLimits(max_tokens=10**6)) as run:
            exchange = FORMATS[form.removesuffix(" create")]({"model": "gpt-4o"})
            call = ModelCall.begin(current_frame(), exchange, Server(None))
            exchange.read_response(body)
            call.end()
        assert not swallowed, body
        assert len(run.events) == 1 and (run.cost_usd or 0) >= 0
