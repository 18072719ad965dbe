"""ClickHouse Keeper's extensions, on the wire. `apps/clickhouse` has the real clients."""
