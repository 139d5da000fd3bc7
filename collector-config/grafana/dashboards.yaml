apiVersion: 1

providers:
  - name: runspan
    type: file
    options:
      path: /etc/runspan/dashboards
