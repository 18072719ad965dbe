"""Curator's recipes under contention."""
