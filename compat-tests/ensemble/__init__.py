"""Ensembles of real processes: Ironkeeper alone, and mixed with Java ZooKeeper.

The tests in `clients` also run through a follower and through an observer.
"""
