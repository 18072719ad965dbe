"""Data directories that released versions stored, which every later version must open.

Never change or remove an archive here. For a new format N, add two. From `compat-tests`:
`../target/venv/bin/python -m formats.sample standalone formats/N.tar.xz`
`../target/venv/bin/python -m formats.sample member formats/N-member.tar.xz`
"""
