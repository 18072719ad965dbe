"""Moving data between Java ZooKeeper and Ironkeeper, backups, and the tools that read data.

`make migration-tests` runs the quick tests, and `make migration` those marked `long`.
"""
