# Jaeger 2 with OTLP in and traces in memory: a restart empties it.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:JAEGER_OTLP_GRPC_ADDRESS:-127.0.0.1:4317}
      http:
        endpoint: ${env:JAEGER_OTLP_HTTP_ADDRESS:-127.0.0.1:4318}

exporters:
  jaeger_storage_exporter:
    trace_storage: memory

extensions:
  jaeger_storage:
    backends:
      memory:
        memory:
          max_traces: 100000
  jaeger_query:
    storage:
      traces: memory
    http:
      endpoint: ${env:JAEGER_QUERY_HTTP_ADDRESS:-127.0.0.1:16686}
    grpc:
      endpoint: ${env:JAEGER_QUERY_GRPC_ADDRESS:-127.0.0.1:16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
