# Scrapes a local server: prometheus --config.file=grafana/prometheus.yml
# Then add that Prometheus to Grafana as a data source, and import dashboard.json.
global:
  scrape_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ironkeeper
    static_configs:
      - targets: ["127.0.0.1:7000"]
