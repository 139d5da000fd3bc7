"""Bedrock through botocore and aiobotocore, which boto3 and aioboto3 are built on."""

import time
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from runspan.instrumentation.driver import as_step, bounded, check_retry, leaving_to_inner
from runspan.instrumentation.http.urllib3 import RawTap
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.streams import follow, reading
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_call import ModelCall, is_request
from runspan.recording.step import Reader
from runspan.usage.tokens import as_dict
from runspan.wire import jobs
from runspan.wire.bedrock_runtime import Conversation, invocation
from runspan.wire.exchange import Exchange
from runspan.wire.framing import framing_for, open_aws_message, parse_object
from runspan.wire.hosts import server_at


def _invocation(request: dict[str, Any]) -> Exchange:
    given = request.get("body")  # a file is the SDK's to read
    body = (parse_object(given) if isinstance(given, str | bytes) else None) or {}
    named = ("model", "stream", "guardrailIdentifier")
    return invocation(body | {key: request.get(key) for key in named})


_FORMATS: dict[Callable[[Any], Exchange], str] = {
    Conversation: "Converse ConverseStream",
    _invocation: "InvokeModel InvokeModelWithResponseStream",
    jobs.HostedAgent: "InvokeAgent InvokeInlineAgent InvokeFlow StartFlowExecution InvokeHarness "
    "InvokeAgentRuntime RetrieveAndGenerate RetrieveAndGenerateStream AgenticRetrieveStream",
    jobs.Batch: "CreateModelInvocationJob",
    jobs.Classification: "ApplyGuardrail InvokeGuardrailChecks",
    jobs.Job: "StartAsyncInvoke Rerank GenerateQuery OptimizePrompt Evaluate StartBatchEvaluation "
    "InvokeDataAutomation InvokeDataAutomationAsync CreateEvaluationJob "
    "CreateModelCustomizationJob CreateAdvancedPromptOptimizationJob",
}
_OPERATIONS = {name: form for form, listed in _FORMATS.items() for name in listed.split()}


def _begin(
    vantage: Vantage,
    frame: Frame | None,
    client: Any,
    operation_name: str,
    api_params: dict[str, Any],
) -> ModelCall | None:
    if (form := _OPERATIONS.get(operation_name)) is None:
        return None
    if not client.meta.service_model.service_name.startswith("bedrock"):
        return None
    named = {"model": api_params.get("modelId"), "stream": operation_name.endswith("Stream")}
    server = server_at(client.meta.endpoint_url)._replace(provider="aws.bedrock")
    return ModelCall.begin(frame, form(api_params | named), server, vantage)


def _read_result(call: ModelCall, result: dict[str, Any] | None) -> None:
    if result is None:  # the end of the stream
        return
    headers = as_dict(as_dict(result.get("ResponseMetadata")).get("HTTPHeaders"))
    call.exchange.last_chunk_ns = time.time_ns()
    framing = framing_for(call.exchange, headers, is_streamed=False)
    body = next((value for value in result.values() if hasattr(value, "_raw_stream")), None)
    if body is None:
        call.exchange.read_response(result)
    elif not hasattr(body, "_event_generator"):
        RawTap(call, body._raw_stream, framing)  # it can be read once, so only as the caller does
    else:
        body._event_generator = follow(body._event_generator, call)
        raw = body._raw_stream  # all that botocore closes; holding `body` would keep it alive

        def close() -> None:
            call.abandon()
            raw.close()

        body.close = close


_EVENTS = reading(lambda call, message: open_aws_message(call.exchange, message))


def _noting_retries(needs_retry: Any) -> Any:
    """It sleeps before it says yes."""

    @wraps(needs_retry)
    def noted(endpoint: Any, attempts: int, operation: Any, *args: Any, **kwargs: Any) -> Any:
        call: Any = current_frame()
        started = time.time_ns()
        will_retry = needs_retry(endpoint, attempts, operation, *args, **kwargs)
        # Any other operation is a renewal of credentials.
        if will_retry and is_request(call) and operation.name in _OPERATIONS:
            call.retry_status = call.guarded(_status_in, *args, **kwargs)
            check_retry(call)
            call.guarded(call.note_retry, started)
        return will_retry

    return noted


def _status_in(_request: Any, response: Any = None, *_: Any, **__: Any) -> int | None:
    return response[0].status_code if response else None


PATCHES = [
    Patch(
        "botocore.client",
        "BaseClient._make_api_call",
        as_step(partial(_begin, Vantage.WIRE), Reader(_read_result, _EVENTS.item)),
    ),
    Patch("botocore.endpoint", "Endpoint._needs_retry", _noting_retries),
]
# aiohttp sees each attempt. This makes them one call, and lets a refusal out as it is.
ASYNC_PATCHES = [
    Patch(
        "aiobotocore.client",
        "AioBaseClient._make_api_call",
        as_step(bounded(partial(_begin, Vantage.CLIENT), sealed=True), leaving_to_inner),
    )
]
