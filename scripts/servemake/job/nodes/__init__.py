"""Inspects a job's nodes, and runs commands on them."""
