"""Derives metrics and verdicts from raw records, and collects them in tables."""
