# For production: keeps failed, slow and expensive runs whole, and a share of the rest.
# Metrics are not sampled. This file goes on top of collector.yaml:
#
#   otelcol-contrib --config collector.yaml --config tail-sampling.yaml
#
# All spans of a trace must reach the same Collector, and applications must not sample before it.
# Spans wait for their decision in memory, ahead of the disk queue, so a crash loses them.

processors:
  tail_sampling:
    # Counted from a trace's first span. Keep it above the slow threshold.
    decision_wait: ${env:SAMPLING_DECISION_WAIT:-2m}
    # Must exceed the traces that start within one wait, or the oldest are dropped undecided.
    num_traces: ${env:SAMPLING_MAX_TRACES:-50000}
    # Lets the later spans of a long run follow the decision made on its first ones.
    decision_cache:
      sampled_cache_size: 500000
      non_sampled_cache_size: 500000
    policies:
      - name: failed
        type: status_code
        status_code:
          status_codes: [ERROR]

      - name: slow
        type: latency
        latency:
          threshold_ms: ${env:SAMPLING_SLOW_MS:-30000}

      - name: expensive
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - span.attributes["runspan.run.cost_usd"] >= ${env:SAMPLING_EXPENSIVE_USD:-0.25}

      # An outermost run's own span arrives last. If only its steps are here when the wait ends,
      # the run is slow or its process died, though nothing received so far says so.
      - name: unfinished
        type: and
        and:
          and_sub_policy:
            - name: has-steps
              type: ottl_condition
              ottl_condition:
                error_mode: ignore
                span:
                  - span.attributes["run_id"] != nil
            - name: lacks-run
              type: not
              not:
                not_sub_policy:
                  name: has-run
                  type: ottl_condition
                  ottl_condition:
                    error_mode: ignore
                    span:
                      - span.attributes["runspan.run.outermost"] == true
                      # Processes and stored runs of runspan 0.1.0 have only this one.
                      - span.attributes["gen_ai.agent.invocation.root"] == true

      - name: share-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLING_PERCENT:-10}

service:
  pipelines:
    traces:
      processors: [memory_limiter, tail_sampling]
