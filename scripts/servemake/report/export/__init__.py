"""Writes the tables in formats that other tools read."""
