"""Power cuts, full and failing disks and flipped bits, under the real server and RocksDB.

`make disk-faults SEED=7` runs them all, and `make test` a slice. The seed chooses where a fault
falls and what survives it. It does not fix the order of a server's threads, so a failure also
keeps, beside each server's log, its file calls (`calls`) and its disk as the last power cut left
it (`disk-after-cut`).
"""
