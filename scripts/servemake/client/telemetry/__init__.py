"""Reads engines' counters and GPU power while a point runs."""
