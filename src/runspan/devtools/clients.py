"""Builds the diagnosing model's client from the keys in the environment."""

import os
from typing import Any

from runspan.devtools.diagnosis import DiagnosisError

KEY_VARIABLES = {
    "DEEPSEEK_API_KEY": "deepseek",
    "OPENAI_API_KEY": "openai",
    "ANTHROPIC_API_KEY": "anthropic",
    "GEMINI_API_KEY": "gemini",
    "GOOGLE_API_KEY": "gemini",
}


def client_from_environment(provider: str | None, model: str | None) -> Any:
    """An `LLMClient` for `provider`, else for the first that has a key, else None."""
    keyed = (name for variable, name in KEY_VARIABLES.items() if os.environ.get(variable))
    provider = provider or next(keyed, None)
    if provider is None:
        return None
    from runspan.agent.client import LLMClient

    try:
        return LLMClient(provider, model)
    except ImportError:
        raise DiagnosisError(
            "asking a model needs the extra, pip install 'runspan[devtools]'"
        ) from None
    except ValueError as error:
        # The rest of the client's advice names parameters that only its own callers have.
        raise DiagnosisError(str(error).split(", or ")[0]) from None


def diagnosed_by(llm: Any) -> str:
    if llm is None:
        return "from the findings, with no model"
    parts = (getattr(llm, "provider", None), getattr(llm, "model", None))
    return f"by {' '.join(map(str, filter(None, parts))) or type(llm).__name__}"
