"""Turns a plan into scripts, then supervises them: start, wait, measure, diagnose, stop."""
