# docker compose -f compose.yaml -f compose.tail-sampling.yaml up -d

services:
  collector:
    command:
      - --config=/etc/runspan/collector.yaml
      - --config=/etc/runspan/tail-sampling.yaml
    # Passed on from your shell when set; the defaults are in tail-sampling.yaml.
    environment:
      SAMPLING_DECISION_WAIT:
      SAMPLING_MAX_TRACES:
      SAMPLING_SLOW_MS:
      SAMPLING_EXPENSIVE_USD:
      SAMPLING_PERCENT:
    volumes:
      - ./tail-sampling.yaml:/etc/runspan/tail-sampling.yaml:ro
