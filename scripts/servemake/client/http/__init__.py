"""Sends requests, and reads and times their streamed replies."""
