"""Turns a plan into a job spec and its scripts, and gets the job to its machines."""
