"""Real applications, unmodified, on three servers whose leader dies in the middle of their work.

`make apps` runs these tests. A breakage is ours until `make apps ARGS='--server java'` shows it.
Each application's logs stay in pytest's temporary directory after a failure.
"""
