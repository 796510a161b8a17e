"""Container runtimes and their images."""
