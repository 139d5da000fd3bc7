# OTLP in; traces out to Jaeger and Tempo, metrics out to Prometheus.
#
#   otelcol-contrib --config collector.yaml
#
# It listens on loopback unless told otherwise, since nothing here checks who is sending.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_OTLP_GRPC_ADDRESS:-127.0.0.1:4317}
      http:
        endpoint: ${env:COLLECTOR_OTLP_HTTP_ADDRESS:-127.0.0.1:4318}

processors:
  # Refuses data before memory runs out, so that senders retry.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:COLLECTOR_MEMORY_LIMIT_MIB:-1024}

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER_OTLP_ADDRESS:-jaeger:4317}
    tls:
      insecure: true
    retry_on_failure: &retry
      max_elapsed_time: 1h
    # Batching happens behind the queue: a batch processor would hold accepted spans in memory.
    sending_queue: &queue
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824
      batch:
        flush_timeout: 200ms
        min_size: 1048576
        max_size: 3145728 # gRPC servers refuse more than 4 MiB by default

  otlp_grpc/tempo:
    endpoint: ${env:TEMPO_OTLP_ADDRESS:-tempo:4317}
    tls:
      insecure: true
    retry_on_failure: *retry
    sending_queue: *queue

  prometheus:
    endpoint: ${env:COLLECTOR_PROMETHEUS_ADDRESS:-127.0.0.1:8889}
    # The dashboard uses these names whichever Prometheus version scrapes them.
    translation_strategy: UnderscoreEscapingWithSuffixes
    without_scope_info: true

extensions:
  health_check:
    endpoint: ${env:COLLECTOR_HEALTH_ADDRESS:-127.0.0.1:13133}
  file_storage:
    directory: ${env:COLLECTOR_QUEUE_DIR:-/var/lib/otelcol}
    create_directory: true

service:
  extensions: [health_check, file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      # Remove a backend that you do not run: once its queue is full, senders are refused.
      exporters: [otlp_grpc/jaeger, otlp_grpc/tempo]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:COLLECTOR_TELEMETRY_HOST:-127.0.0.1}
                port: ${env:COLLECTOR_TELEMETRY_PORT:-8888}
