apiVersion: 1

# The dashboard refers to these by uid.
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 5s # the scrape interval

  - name: Tempo
    uid: tempo
    type: tempo
    access: proxy
    url: http://tempo:3200
