"""Images, speech, transcription and OCR."""

from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, as_list, positive_counts
from runspan.usage.units import reported_cost, seconds_in
from runspan.wire import shapes
from runspan.wire.cohere import read_billing
from runspan.wire.exchange import BYTES_PER_TOKEN, Exchange, Prompt, prompt_of_texts, settings_in
from runspan.wire.framing import ReadsHeaders, note_output

_TOKENS_A_CHARACTER = 1.5
"""Of speech, for a cap to count where the reply is only audio."""


class _Media(Exchange):
    operation = names.GENERATE_CONTENT
    output_type = "text"

    def is_streamed(self) -> bool:
        get = self.request.get
        return get("stream") in (True, "true") or get("stream_format") == "sse"  # forms hold text

    def settings(self) -> dict[str, object]:
        settings = settings_in(self.request, {"n": names.CHOICE_COUNT, "seed": names.SEED})
        return settings | {names.OUTPUT_TYPE: self.output_type}

    def read_tokens(self, usage: dict[str, Any], **units: object) -> bool:
        """False if `usage` has none. litellm writes zeros for counts that it did not get."""
        self.reported_cost = reported_cost(usage)
        if has_tokens := bool((counts := Usage.from_dict(usage)).total_tokens):
            self.usage, self.billed_units = counts, positive_counts(**units)
        return has_tokens


class Images(_Media):
    """A call of `/images/generations`, `/images/edits` or `/images/variations`."""

    output_type = "image"

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("prompt"))

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_model = body.get("model")
        images = [as_dict(image) for image in as_list(body.get("data"))]
        for image in images:
            self.add_part(shapes.media("image", uri=image.get("url")))
        usage = as_dict(body.get("usage"))
        written = as_dict(usage.get("output_tokens_details"))
        if not self.read_tokens(
            usage,
            input_image_tokens=as_dict(usage.get("input_tokens_details")).get("image_tokens"),
            output_image_tokens=written.get("image_tokens", usage.get("output_tokens")),
            svg_tokens=as_dict(body.get("svg_usage")).get("total_tokens"),
        ):
            self.billed_units = positive_counts(images=len(images))
        if error := body.get("error"):
            self.fail(error)
        self.finished = bool(images)

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        note_output(self)
        is_last = str(chunk.get("type")).endswith(".completed")
        if is_last or chunk.get("error"):
            self.read_response(chunk | {"data": [{}] * is_last})


class PredictedImages(Images):
    """Imagen's `predict`."""

    def prompt(self) -> Prompt:
        instances = as_list(self.request.get("instances"))
        return prompt_of_texts([as_dict(each).get("prompt") for each in instances])

    def read_response(self, body: dict[str, Any]) -> None:
        made = map(as_dict, as_list(body.get("predictions")))
        super().read_response({"data": [each for each in made if "mimeType" in each]})


class Speech(_Media, ReadsHeaders):
    """A call of `/audio/speech`. Older models bill the characters sent, and newer ones tokens."""

    output_type = "speech"

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self._characters = len(text) if isinstance(text := request.get("input"), str) else 0

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("input"), self.request.get("instructions"))

    def read_headers(self, headers: Mapping[str, str]) -> None:
        kind = headers.get("content-type", "")
        self.billed_units = positive_counts(input_characters=self._characters)
        self.output_bytes = round(self._characters * _TOKENS_A_CHARACTER * BYTES_PER_TOKEN)
        self.add_part(shapes.media("audio", kind if kind.startswith("audio/") else None))

    def read_response(self, body: dict[str, Any]) -> None:
        note_output(self)
        usage = as_dict(body.get("usage"))
        if self.read_tokens(usage, output_audio_tokens=usage.get("output_tokens")):
            self.finished = True


class Transcription(_Media, ReadsHeaders):
    """A call of `/audio/transcriptions` or `/audio/translations`, billed by tokens or by time."""

    operation = names.TRANSCRIPTION

    def prompt(self) -> Prompt:
        hint = prompt_of_texts(None, self.request.get("prompt"))
        return hint._replace(messages=[{"role": "user", "parts": [shapes.media("audio")]}])

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_model, usage = body.get("model"), as_dict(body.get("usage"))
        self.forget_output()
        self.add_text(body.get("text"))
        seconds = usage.get("seconds") or usage.get("prompt_audio_seconds")
        heard = as_dict(usage.get("input_token_details")).get("audio_tokens")
        if not self.read_tokens(usage, input_audio_tokens=heard):
            seconds = seconds or body.get("duration")
        self.billed_units = seconds_in(seconds, "input_audio_seconds") or self.billed_units
        self.finished = True

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        if (kind := str(chunk.get("type"))).endswith(".done"):
            self.read_response(chunk)
        elif kind.endswith(".delta"):
            self.add_text(chunk.get("delta") or chunk.get("text"))
        elif error := chunk.get("error"):
            self.fail(error)


class Ocr(_Media):
    """Mistral's `/ocr` and Cohere's `/parse`, billed by the page."""

    operation = names.OCR

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self._annotates = any(request.get(f"{of}_annotation_format") for of in ("bbox", "document"))

    def prompt(self) -> Prompt:
        document = as_dict(self.request.get("document"))
        link = document.get("document_url") or document.get("image_url")
        return Prompt([{"role": "user", "parts": [shapes.media("document", uri=link)]}])

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_model, self.finished = body.get("model"), True
        for page in as_list(body.get("pages")):
            self.add_text(as_dict(page).get("markdown"))
        read_billing(self, body.get("meta"))
        if pages := as_dict(body.get("usage_info")).get("pages_processed"):
            self.billed_units = positive_counts(
                input_document_pages=pages, input_annotated_document_pages=self._annotates and pages
            )
