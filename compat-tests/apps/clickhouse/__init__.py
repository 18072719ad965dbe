"""ClickHouse: an old server for replication, and the newest client for Keeper's extensions."""
