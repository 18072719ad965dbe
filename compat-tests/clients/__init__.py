"""Real client libraries, each through its scenarios."""
