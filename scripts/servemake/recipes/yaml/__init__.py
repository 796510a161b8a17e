"""Reads YAML into typed values, with the file and line of every mistake."""
