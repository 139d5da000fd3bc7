"""The bounds that are too long or too large to reach through a tracer."""

import pytest

from runspan import batching
from runspan.batching import Batcher, TryAgain
from runspan.guard import RunspanError


class Destination:
    def __init__(self, refusing):
        self.refusing, self.taken = refusing, []
        self.batcher = Batcher(self, self.send, delay=60, batch_records=1)

    def send(self, batch):
        if self.refusing in batch:
            raise TryAgain("it is busy")
        self.taken += batch
        return 0


@pytest.mark.contains_errors
def test_a_batch_that_is_never_taken_does_not_block_the_rest_for_ever(monkeypatch, caplog):
    monkeypatch.setattr(batching, "RETRY_FOR_SECONDS", 0.1)
    destination = Destination(refusing="first")
    for record in ("first", "second"):
        destination.batcher.put(record, 1)
    assert not destination.batcher.flush(10)
    destination.batcher.close()
    assert (destination.taken, destination.batcher.dropped) == (["second"], 1)
    assert caplog.messages[-1] == "runspan: Destination lost 1 span: it is busy"


def test_the_queue_is_bounded_in_bytes_and_takes_more_once_it_has_moved(caplog):
    destination = Destination(refusing="large")
    destination.batcher.put("large", batching.MAX_QUEUED_BYTES)
    with pytest.raises(RunspanError, match="queue is full"):
        destination.batcher.put("dropped", 1)
    destination.refusing = None
    assert destination.batcher.flush(10)
    destination.batcher.put("later", 1)
    destination.batcher.close()
    assert destination.taken == ["large", "later"]
    assert "lost 1 span" in caplog.text
