"""Runs random programs on two servers at once and compares all that they say.

`Pair` takes any two addresses and knows nothing of what is behind them. `Program` drives a pair
from a seed. `deviations` lists where Ironkeeper departs from Java on purpose.
"""
