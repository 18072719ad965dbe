"""The history of changes, and the commands that read it."""
