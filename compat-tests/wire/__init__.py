"""A ZooKeeper client on a bare socket, which sends anything and hides nothing."""
