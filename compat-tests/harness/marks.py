"""Marks for single parameters of a test."""

import pytest


def long(*values: object) -> object:
    """A variant that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.long)
