"""Data directories that released versions stored, which every later version must open.

Never change or remove an archive here. For a new format, add one:
`PYTHONPATH=compat-tests target/venv/bin/python -m formats.sample compat-tests/formats/N.tar.xz`
"""
