"""Defines the keys that recipes and site files may have."""
