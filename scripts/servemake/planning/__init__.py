"""Turns a recipe and a site into a plan: processes, nodes, GPUs, ports, commands and points."""
