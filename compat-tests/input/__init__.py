"""Bad input and extreme sizes, which must affect only the sender. See `docs/limits.md`."""
