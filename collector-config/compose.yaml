# docker compose up -d
# export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318
#
# Jaeger is then at http://127.0.0.1:16686 and Grafana at http://127.0.0.1:3000.
# Nothing asks for a login, so every port is published on loopback only.

name: runspan

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/runspan/collector.yaml]
    environment:
      COLLECTOR_OTLP_GRPC_ADDRESS: 0.0.0.0:4317
      COLLECTOR_OTLP_HTTP_ADDRESS: 0.0.0.0:4318
      COLLECTOR_PROMETHEUS_ADDRESS: 0.0.0.0:8889
      COLLECTOR_HEALTH_ADDRESS: 0.0.0.0:13133
      COLLECTOR_TELEMETRY_HOST: 0.0.0.0
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:13133:13133
    volumes:
      - ./collector.yaml:/etc/runspan/collector.yaml:ro
      - collector-queue:/var/lib/otelcol
    depends_on:
      collector-queue-owner:
        condition: service_completed_successfully
    restart: unless-stopped

  # A new volume belongs to root, and the Collector runs as user 10001.
  collector-queue-owner:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /var/lib/otelcol]
    network_mode: none
    volumes:
      - collector-queue:/var/lib/otelcol

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/etc/runspan/jaeger.yaml]
    environment:
      JAEGER_OTLP_GRPC_ADDRESS: 0.0.0.0:4317
      JAEGER_QUERY_HTTP_ADDRESS: 0.0.0.0:16686
      OTEL_TRACES_SAMPLER: always_off # or Jaeger lists traces of its own queries among yours
    ports:
      - 127.0.0.1:16686:16686
    volumes:
      - ./jaeger.yaml:/etc/runspan/jaeger.yaml:ro
    restart: unless-stopped

  tempo:
    image: grafana/tempo:2.9.0
    command: [-config.file=/etc/runspan/tempo.yaml]
    volumes:
      - ./tempo.yaml:/etc/runspan/tempo.yaml:ro
      - tempo-data:/var/tempo
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/runspan/prometheus.yaml
      - --storage.tsdb.path=/prometheus
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/runspan/prometheus.yaml:ro
      - prometheus-data:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # a Viewer cannot open a trace in Explore
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/runspan/dashboards/runspan.json
      # Each of these would otherwise contact an outside service.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/runspan.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/runspan.yaml:ro
      - ./grafana/runspan.json:/etc/runspan/dashboards/runspan.json:ro
      - grafana-data:/var/lib/grafana
    restart: unless-stopped

volumes:
  collector-queue:
  tempo-data:
  prometheus-data:
  grafana-data:
