"""Model calls over WebSockets, which are recognised at the socket library whatever the SDK."""

from runspan.instrumentation.patching import Integration

_WEBSOCKETS = f"{__name__}.websockets"
SOCKETS = (
    Integration("websockets", "websockets.asyncio.client", _WEBSOCKETS),
    Integration("websockets sync", "websockets.sync.client", _WEBSOCKETS, "SYNC_PATCHES"),
    Integration("websockets trio", "websockets.trio.client", _WEBSOCKETS, "TRIO_PATCHES"),
    Integration("aiohttp sockets", "aiohttp.client_ws", f"{__name__}.aiohttp"),
    Integration("openai sockets", "openai._websocket_connection", f"{__name__}.openai_queue"),
    Integration("openai-agents realtime", "agents.realtime.session", f"{__name__}.openai_agents"),
    Integration(
        "mistralai sockets", "mistralai.extra.realtime.transcription", f"{__name__}.mistralai"
    ),
)
