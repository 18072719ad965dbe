"""Runs Ironkeeper beside Java ZooKeeper: `speed` and `scale` measure, and `chart` draws."""
