apiVersion: 1
providers:
  - name: hedgerow
    folder: Hedgerow
    type: file
    options: {path: /etc/grafana/dashboards}
