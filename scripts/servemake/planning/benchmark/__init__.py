"""Turns a recipe's `benchmark` and `profiling` into the points to measure."""
