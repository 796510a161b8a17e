"""Starts commands in container runtimes, and names their images."""
