"""Which protocol a WebSocket speaks."""

import re

from runspan.usage.tokens import as_dict
from runspan.wire import whole_sessions as whole
from runspan.wire.gemini_live import GeminiLiveSession
from runspan.wire.openai_live import LiveSession
from runspan.wire.realtime import RealtimeSession
from runspan.wire.responses_socket import ResponsesSession
from runspan.wire.sessions import Session, event_in

# By the end of the path; the first match wins. Each acts only on messages of its own shape.
_SESSIONS: dict[str, type[Session]] = {
    "/responses": ResponsesSession,
    "/audio/transcriptions/realtime": whole.MistralTranscription,
    "/audio/speech/realtime": whole.MistralSpeech,
    "/speech-to-text/realtime|/asr/realtime|/transcribe-websocket": whole.Transcribing,
    "/realtime": RealtimeSession,
    "/realtime/translations": whole.Translating,
    r"/v\d\w*/live/sessions(?:/[^/]+/(?:fork|attach))?": LiveSession,
    "[./]BidiGenerateContent(?:Constrained)?": GeminiLiveSession,
    "[./]BidiGenerateMusic": whole.GeminiMusic,
    "/aiservices/voice-agent/live": whole.WholeSession,  # Zoom's
    r"/v\d\w*/interactions/live": whole.GeminiInteraction,
}
_PATHS = re.compile("(?:{})/?$".format("|".join(f"({ending})" for ending in _SESSIONS)))


def session_at(path: str, first_message: object = None) -> type[Session] | None:
    """None unless the socket may be to a model. `first_message` is one that is being sent."""
    if (found := _PATHS.search(path)) and found.lastindex:
        return list(_SESSIONS.values())[found.lastindex - 1]
    # Behind a gateway, google-genai adds nothing to the address that it is given.
    if isinstance(first_message, str) and first_message.startswith('{"setup"'):
        setup = as_dict(event_in(first_message).get("setup"))
        return GeminiLiveSession if "model" in setup and "generationConfig" in setup else None
    return None
