"""Defines the commands. They import what they need when they run, to start quickly."""
