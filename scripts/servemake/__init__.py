"""Benchmark LLM serving deployments on GPU clusters."""
