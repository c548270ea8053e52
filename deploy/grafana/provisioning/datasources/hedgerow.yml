apiVersion: 1
datasources:
  - name: Hedgerow
    uid: hedgerow
    type: prometheus
    access: proxy
    url: http://localhost:9090
    jsonData: {timeInterval: 5s}
