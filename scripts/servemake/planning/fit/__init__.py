"""Estimates whether a model and its KV cache fit the GPUs of a deployment."""
