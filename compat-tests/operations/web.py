"""The two HTTP listeners."""

import json
from contextlib import closing
from http.client import HTTPConnection

from harness import free_port
from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS

PROMETHEUS_PROVIDER = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"
ADMIN, METRICS = "admin.serverPort", "metricsProvider.httpPort"


def with_admin(server):
    enabled = {"admin.enableServer": "true", "admin.serverAddress": LOOPBACK}
    server.settings |= enabled | {ADMIN: free_port()}
    return server


def with_metrics(server):
    server.settings |= {
        "metricsProvider.className": PROMETHEUS_PROVIDER,
        "metricsProvider.httpHost": LOOPBACK,
        METRICS: free_port(),
    }
    return server


def fetch(
    port: int, path: str, headers: dict[str, str] | None = None, body: bytes | None = None
) -> tuple[int, bytes]:
    with closing(HTTPConnection(LOOPBACK, port, TIMEOUT_SECONDS)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def command(server, name):
    return json.loads(fetch(server.settings[ADMIN], f"/commands/{name}")[1])
