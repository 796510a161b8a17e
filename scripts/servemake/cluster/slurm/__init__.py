"""Talks to Slurm's commands."""
