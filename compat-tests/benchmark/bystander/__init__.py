"""What one client's heavy work costs a bystander, which reads and writes one small node.

`cases` has the work, and `trial` runs a case. The benchmark's `table` and the tests in
`input/test_bystander.py` share them.
"""
