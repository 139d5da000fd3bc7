"""What the default and example models refuse on Chat Completions, by their providers' guides."""

import json

_SAMPLING = {"temperature", "top_p", "logprobs", "top_logprobs"}


def _openai(body):
    if "max_tokens" in body:
        return "max_tokens is not supported with this model: use max_completion_tokens"
    if body.get("reasoning_effort") != "none":
        if body.get("tools"):
            return "function tools need /v1/responses, or reasoning_effort 'none'"
        if body.keys() & _SAMPLING:
            return "sampling settings need reasoning_effort 'none'"
    return None


def _asking_for_tools(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def _deepseek(body):
    if any("reasoning_content" not in message for message in _asking_for_tools(body)):
        return "reasoning_content must be passed back in thinking mode"
    return None


def _gemini(body):
    if body["messages"][-1]["role"] == "assistant":
        return "a request may not end with a model turn"
    if any("extra_content" not in each["tool_calls"][0] for each in _asking_for_tools(body)):
        return "a function call lacks its thought_signature"
    return None


RULES = {"gpt-6-luna": _openai, "deepseek-flash": _deepseek, "gemini-3.5-flash-lite": _gemini}


def refusal(request):
    """Why the request's model would answer it with a 400, or None."""
    if not request.path.endswith("/chat/completions"):
        return None
    body = json.loads(request.body)
    rule = isinstance(body, dict) and RULES.get(str(body.get("model")))
    return rule and rule(body)
