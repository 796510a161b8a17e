"""Finds out what a deployment really runs with. The job and the login node share this code."""
