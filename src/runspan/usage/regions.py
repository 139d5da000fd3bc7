"""What providers add to the list price at their regional hosts, which genai-prices lacks."""

import re

_PREMIUM = 1.1
_OPENAI_BEFORE_MARCH_2026 = (
    r"gpt-[34]|gpt-5(\.[123])?(-|$)|o[134]|ft:|chatgpt-|codex-mini|computer-use|davinci|babbage"
    r"|text-|tts-1|whisper-1|gpt-image-1|gpt-(audio|realtime)(-mini|-1\.5)?(-20|$)"
)
# Each kind of host, and the models that cost more there.
_DEARER = {
    r"gov\.api\.openai\.com": r"",
    r"\w\w\.api\.openai\.com": rf"(?!{_OPENAI_BEFORE_MARCH_2026})",
    r"(?!global-)[\w-]+-aiplatform\.googleapis\.com|aiplatform\.\w+\.rep\.googleapis\.com": (
        r"claude-(?!3|(opus|sonnet)-4(-1)?(@|-20|$))|gemini-(?![12]\.|.*(preview|embedding|-2\.5))"
    ),
    r"api\.(eu|us)\.mistral\.ai": r"",
}


def premium_at(address: str | None, model: str) -> float:
    """The factor by which a model's input and output cost more at the host `address`."""
    for host, models in _DEARER.items():
        if re.fullmatch(host, address or ""):
            return _PREMIUM if re.match(models, model.rpartition("/")[2]) else 1
    return 1
