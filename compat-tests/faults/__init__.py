"""Ensembles of real processes under faults, and under a long load.

`make network-faults` gives each server a network namespace, and lets `nemesis` or `single` harm
them while the Go program in `history` records what its clients see. That program then checks the
record.
`make soak` looks for growth in memory, disk use and open handles.

A failure keeps its directory under target/faults: the seed, each server's files and log, the
faults and the history.
"""
