"""Three Kafka brokers in ZooKeeper mode."""
