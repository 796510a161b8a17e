"""Connects the rules of the Snakefile to the rest of servemake."""
