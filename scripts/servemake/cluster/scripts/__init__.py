"""Renders the shell scripts that a job runs."""
