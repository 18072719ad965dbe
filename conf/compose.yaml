# docker compose -f conf/compose.yaml up
# Clients use 127.0.0.1:2181 to 2183, Prometheus is on port 9090 and Grafana on 3000.
x-server: &server
  build: ..
  restart: unless-stopped
  healthcheck:
    test: [CMD, zkServer.sh, status]
    interval: 10s

x-settings: &settings
  ZOO_SERVERS: server.1=zoo1:2888:3888;2181 server.2=zoo2:2888:3888;2181 server.3=zoo3:2888:3888;2181
  ZOO_4LW_COMMANDS_WHITELIST: ruok,srvr,mntr,conf
  ZOO_CFG_EXTRA: metricsProvider.className=org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider

services:
  zoo1:
    <<: *server
    environment: {<<: *settings, ZOO_MY_ID: "1"}
    ports: ["127.0.0.1:2181:2181", "127.0.0.1:7001:7000"]
    volumes: ["data1:/data", "log1:/datalog"]
  zoo2:
    <<: *server
    environment: {<<: *settings, ZOO_MY_ID: "2"}
    ports: ["127.0.0.1:2182:2181", "127.0.0.1:7002:7000"]
    volumes: ["data2:/data", "log2:/datalog"]
  zoo3:
    <<: *server
    environment: {<<: *settings, ZOO_MY_ID: "3"}
    ports: ["127.0.0.1:2183:2181", "127.0.0.1:7003:7000"]
    volumes: ["data3:/data", "log3:/datalog"]
  prometheus:
    image: prom/prometheus
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../grafana/prometheus-compose.yml:/etc/prometheus/prometheus.yml:ro
      - ../grafana/alerts.yml:/etc/prometheus/alerts.yml:ro
  grafana:
    image: grafana/grafana
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/ironkeeper.json:ro

volumes: {data1: {}, data2: {}, data3: {}, log1: {}, log2: {}, log3: {}}
