apiVersion: 1
providers:
  - {name: Ironkeeper, type: file, options: {path: /etc/grafana/dashboards}}
