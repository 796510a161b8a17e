"""Runs the workflow on a real GPU, with an unpatched `transformers serve` as the engine."""
