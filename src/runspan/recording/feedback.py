"""A person's verdict on a run, as a span under it."""

import math
import numbers
import time
from typing import Any

from runspan import conventions as names
from runspan.recording.free_steps import begin_step
from runspan.recording.step import Step

HUMAN_FEEDBACK = "human_feedback"
_STANDARD_NAMES = {
    "rating": names.EVALUATION_SCORE,
    "label": names.EVALUATION_LABEL,
    "comment": names.EVALUATION_EXPLANATION,
}


def record_feedback(run: Step, fields: dict[str, Any]) -> None:
    _check(fields)
    now = time.time_ns()
    step = begin_step({**fields, "type": HUMAN_FEEDBACK}, run, run.pipeline, end_ns=now)
    assert step is not None
    step.attributes[names.EVALUATION_NAME] = HUMAN_FEEDBACK
    for key, name in _STANDARD_NAMES.items():
        if (value := step.fields.get(key)) is not None:
            step.attributes[name] = float(value) if key == "rating" else value
    step.end(end_ns=now)


def _check(fields: dict[str, Any]) -> None:
    if all(fields[key] is None for key in _STANDARD_NAMES):
        raise ValueError("feedback needs a rating, a label or a comment")
    rating = fields["rating"]
    if rating is not None and not (isinstance(rating, numbers.Real) and math.isfinite(rating)):
        raise ValueError(f"rating must be a finite number, not {rating!r}")
    for key in ("label", "comment"):
        if not isinstance(fields[key], str | None):
            raise TypeError(f"{key} must be text, not {type(fields[key]).__name__}")
