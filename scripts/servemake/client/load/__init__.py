"""Runs one load point: schedules its requests over several processes."""
