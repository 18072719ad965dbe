"""Two PostgreSQL servers under Patroni."""
