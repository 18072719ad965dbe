"""Moving data between Java ZooKeeper and Ironkeeper, backups, and the tools that read data.

`make test` runs the quick tests, and `make migration` those marked `long`.
"""
