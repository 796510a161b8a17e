"""Measures points on a deployment that is up."""
