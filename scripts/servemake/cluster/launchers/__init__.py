"""Runs a job on this machine, over ssh or under Slurm."""
