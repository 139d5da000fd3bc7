"""A logging filter that puts the current run's and trace's ids on each record."""

import logging

import runspan


class RunIds(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        traceparent = (runspan.current_trace_carrier() or {}).get("traceparent")
        record.run_id = runspan.current_run_id() or "-"
        record.trace_id = traceparent.split("-")[1] if traceparent else "-"
        return True


def log_with_ids() -> None:
    handler = logging.StreamHandler()
    # On the handler: a logger's filter does not see the records of the loggers below it.
    handler.addFilter(RunIds())
    layout = "%(levelname)s %(name)s run=%(run_id)s trace=%(trace_id)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=layout, handlers=[handler])
