# For conf/compose.yaml.
global:
  scrape_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ironkeeper
    static_configs:
      - targets: ["zoo1:7000", "zoo2:7000", "zoo3:7000"]
