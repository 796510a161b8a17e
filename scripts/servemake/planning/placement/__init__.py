"""Decides which nodes, GPUs and ports each process gets."""
