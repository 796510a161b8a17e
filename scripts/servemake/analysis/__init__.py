"""Draws conclusions from the tables: rankings, comparisons and bottlenecks."""
