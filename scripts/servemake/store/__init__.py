"""Reads and writes the files of results/."""
