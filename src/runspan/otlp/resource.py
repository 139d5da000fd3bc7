"""The resource of an export: what is known of the process that it comes from."""

import os
import uuid

from opentelemetry.sdk import resources
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from runspan.redaction.processor import mask_attributes
from runspan.redaction.text import BUILT_IN
from runspan.spans import Attributes


class DetectedResource:
    """What the SDK's detectors and the `OTEL_*` variables say of this process, masked."""

    def __init__(self) -> None:
        try:
            resource = Resource.create()
        except RuntimeError:  # it needs a thread pool, and the main thread has already finished
            resource = Resource({resources.SERVICE_NAME: "unknown_service"})
            resource = resource.merge(OTELResourceDetector().detect())
        self._attributes = mask_attributes(resource.attributes, BUILT_IN)
        self._process = os.getpid()

    def attributes(self) -> Attributes:
        if self._process != os.getpid():
            self._attributes, self._process = _after_fork(self._attributes), os.getpid()
        return self._attributes


def _after_fork(detected: Attributes) -> Attributes:
    """Detectors are not run again, since they may use the network, and threads."""
    own: Attributes = {
        resources.PROCESS_PID: os.getpid(),
        resources.PROCESS_PARENT_PID: os.getppid(),
    }
    if resources.SERVICE_INSTANCE_ID not in OTELResourceDetector().detect().attributes:
        own[resources.SERVICE_INSTANCE_ID] = str(uuid.uuid4())
    return {key: own.get(key, value) for key, value in detected.items()}
