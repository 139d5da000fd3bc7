global:
  scrape_interval: 5s

scrape_configs:
  - job_name: applications
    # Keeps each process's own job (service.name) and instance (service.instance.id).
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]

  # Queue sizes, refused spans and sampling decisions.
  - job_name: collector
    static_configs:
      - targets: ["collector:8888"]
