"""Describes charts as data, and draws them."""
