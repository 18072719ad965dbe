"""Ensembles of real processes: Ironkeeper alone, and mixed with Java ZooKeeper.

The tests in `clients` also run through a follower and through an observer.

`--server java` checks the tests themselves: every member is then Java, and tests marked
`ours_only` are left out. A failure shows the path and the end of each server's log, and pytest
keeps the servers' directories.
"""
