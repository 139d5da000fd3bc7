"""Every span, attribute and metric name that runspan writes or reads."""

from typing import Final

# Operations
CHAT: Final = "chat"
TEXT_COMPLETION: Final = "text_completion"
GENERATE_CONTENT: Final = "generate_content"
EMBEDDINGS: Final = "embeddings"
EXECUTE_TOOL: Final = "execute_tool"
INVOKE_AGENT: Final = "invoke_agent"
RETRIEVAL: Final = "retrieval"
SEARCH_MEMORY: Final = "search_memory"
FETCH_RESPONSE: Final = "fetch_response"
# The conventions have no names for these.
RERANK: Final = "rerank"
TRANSCRIPTION: Final = "transcription"
OCR: Final = "ocr"
CLASSIFICATION: Final = "classification"
DECISION: Final = "decision"
BATCH: Final = "batch"
HOSTED_AGENT: Final = "hosted_agent"
JOB: Final = "job"
OTHER_CALLS: Final = frozenset(
    {RERANK, TRANSCRIPTION, OCR, CLASSIFICATION, DECISION, BATCH, HOSTED_AGENT, JOB}
)
MODEL_OPERATIONS: Final = OTHER_CALLS | {CHAT, TEXT_COMPLETION, GENERATE_CONTENT, EMBEDDINGS}

# Standard attributes
OPERATION: Final = "gen_ai.operation.name"
PROVIDER: Final = "gen_ai.provider.name"
AGENT_NAME: Final = "gen_ai.agent.name"
CONVERSATION_ID: Final = "gen_ai.conversation.id"
SERVICE_NAME: Final = "service.name"
USER_ID: Final = "user.id"
SERVER_ADDRESS: Final = "server.address"
SERVER_PORT: Final = "server.port"
HTTP_STATUS: Final = "http.response.status_code"
ERROR_TYPE: Final = "error.type"

REQUEST_MODEL: Final = "gen_ai.request.model"
REQUEST_STREAM: Final = "gen_ai.request.stream"
MAX_TOKENS: Final = "gen_ai.request.max_tokens"
TEMPERATURE: Final = "gen_ai.request.temperature"
TOP_P: Final = "gen_ai.request.top_p"
TOP_K: Final = "gen_ai.request.top_k"
STOP_SEQUENCES: Final = "gen_ai.request.stop_sequences"
FREQUENCY_PENALTY: Final = "gen_ai.request.frequency_penalty"
PRESENCE_PENALTY: Final = "gen_ai.request.presence_penalty"
SEED: Final = "gen_ai.request.seed"
CHOICE_COUNT: Final = "gen_ai.request.choice.count"
REASONING_LEVEL: Final = "gen_ai.request.reasoning.level"
PREVIOUS_RESPONSE_ID: Final = "gen_ai.request.previous_response.id"
ENCODING_FORMATS: Final = "gen_ai.request.encoding_formats"
OUTPUT_TYPE: Final = "gen_ai.output.type"
EMBEDDING_DIMENSIONS: Final = "gen_ai.embeddings.dimension.count"
OPENAI_API: Final = "openai.api.type"
GUARDRAIL_ID: Final = "aws.bedrock.guardrail.id"
REQUEST_SERVICE_TIER: Final = "openai.request.service_tier"
FRACTIONAL_SETTINGS: Final = frozenset({TEMPERATURE, TOP_P, FREQUENCY_PENALTY, PRESENCE_PENALTY})

RESPONSE_ID: Final = "gen_ai.response.id"
RESPONSE_MODEL: Final = "gen_ai.response.model"
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK: Final = "gen_ai.response.time_to_first_chunk"
RESPONSE_SERVICE_TIER: Final = "openai.response.service_tier"

USAGE_PREFIX: Final = "gen_ai.usage."
BACKEND_COST: Final = "gen_ai.usage.cost"  # not standard, but where Langfuse looks
INPUT_TOKENS: Final = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS: Final = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS: Final = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS: Final = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS: Final = "gen_ai.usage.reasoning.output_tokens"

INPUT_MESSAGES: Final = "gen_ai.input.messages"
OUTPUT_MESSAGES: Final = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS: Final = "gen_ai.system_instructions"
TOOL_DEFINITIONS: Final = "gen_ai.tool.definitions"

TOOL_NAME: Final = "gen_ai.tool.name"
TOOL_CALL_ID: Final = "gen_ai.tool.call.id"
TOOL_ARGUMENTS: Final = "gen_ai.tool.call.arguments"
TOOL_RESULT: Final = "gen_ai.tool.call.result"
RETRIEVAL_DOCUMENTS: Final = "gen_ai.retrieval.documents"
RETRIEVAL_QUERY: Final = "gen_ai.retrieval.query.text"
MEMORY_QUERY: Final = "gen_ai.memory.query.text"
MCP_METHOD: Final = "mcp.method.name"
MCP_TOOL_ERROR: Final = "tool_error"  # the error.type of a result that has `isError`

EXCEPTION_EVENT: Final = "exception"
EXCEPTION_TYPE: Final = "exception.type"
EXCEPTION_MESSAGE: Final = "exception.message"
EXCEPTION_STACKTRACE: Final = "exception.stacktrace"

# Ours, on any span
RUN_ID: Final = "run_id"
ROOT_RUN_ID: Final = "runspan.root_run_id"  # only inside a nested run
RUN_GROUP_ID: Final = "runspan.run_group_id"
STEP_INDEX: Final = "runspan.step_index"
STATUS: Final = "runspan.status"  # only where neither "success" nor "error" says it
OPEN_AT_EXIT: Final = "runspan.open_at_exit"
COUNTED_BY: Final = "runspan.counted_by"  # the id of the span that owns the call which this repeats
STEP_TYPE: Final = "runspan.type"  # marks a free-form step, whose event is its FIELDS
FIELDS: Final = "runspan.fields"  # one JSON object: the SDK drops nested values and evicts at 129

# Ours, on model and tool spans
COST_USD: Final = "runspan.cost_usd"
TOOL_CHOICE: Final = "runspan.request.tool_choice"
PARALLEL_TOOL_CALLS: Final = "runspan.request.parallel_tool_calls"
MESSAGE_COUNT: Final = "runspan.request.message_count"
OFFERED_TOOLS: Final = "runspan.request.tools"
CALLED_TOOLS: Final = "runspan.response.tools"
RESULT_IS_JSON: Final = "runspan.tool.result_is_json"
RETRY_EVENT: Final = "runspan.retry"
RETRY_WAIT: Final = "runspan.retry.wait_seconds"
RETRY_COUNT: Final = "runspan.retry_count"

# Ours, on a run's span
OUTERMOST_RUN: Final = "runspan.run.outermost"
PROPOSED_ROOT: Final = "gen_ai.agent.invocation.root"  # not standard; samplers in use filter on it
OUTERMOST_MARKS: Final = {OUTERMOST_RUN: True, PROPOSED_ROOT: True}
PARENT_RUN_ID: Final = "runspan.parent_run_id"
RUN_QUERY: Final = "runspan.run.query"
RUN_REPLY: Final = "runspan.run.reply"
RUN_SCOPE: Final = "runspan.run.scope"
RUN_METADATA: Final = "runspan.run.metadata"
RUN_LLM_CALLS: Final = "runspan.run.llm_calls"
RUN_TOOL_CALLS: Final = "runspan.run.tool_calls"
RUN_INPUT_TOKENS: Final = "runspan.run.input_tokens"
RUN_OUTPUT_TOKENS: Final = "runspan.run.output_tokens"
RUN_TOTAL_TOKENS: Final = "runspan.run.total_tokens"
RUN_COST_USD: Final = "runspan.run.cost_usd"
RUN_USAGE_PARTIAL: Final = "runspan.run.usage_partial"
RUN_DROPPED_SPANS: Final = "runspan.run.dropped_spans"
RUN_COST_PARTIAL: Final = "runspan.run.cost_partial"

# Feedback
EVALUATION_NAME: Final = "gen_ai.evaluation.name"
EVALUATION_SCORE: Final = "gen_ai.evaluation.score.value"
EVALUATION_LABEL: Final = "gen_ai.evaluation.score.label"
EVALUATION_EXPLANATION: Final = "gen_ai.evaluation.explanation"

# Metrics
CLIENT_DURATION_METRIC: Final = "gen_ai.client.operation.duration"
CLIENT_TOKENS_METRIC: Final = "gen_ai.client.token.usage"
CLIENT_FIRST_CHUNK_METRIC: Final = "gen_ai.client.operation.time_to_first_chunk"
TOOL_DURATION_METRIC: Final = "gen_ai.execute_tool.duration"
RUN_DURATION_METRIC: Final = "gen_ai.invoke_agent.duration"
COST_METRIC: Final = "runspan.cost"
TOKEN_TYPE: Final = "gen_ai.token.type"

# Event types and statuses of the flat dialect
LLM_CALL: Final = "llm_call"
TOOL_CALL: Final = "tool_call"
LIMIT_HIT: Final = "limit_hit"
RUN_ERROR: Final = "run_error"
SUCCESS: Final = "success"
ERROR: Final = "error"
INTERRUPTED: Final = "interrupted"
FAILED_STATUSES: Final = (ERROR, "invalid_args")
