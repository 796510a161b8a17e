"""Reads files in any supported layout into typed recipes that remember file and line."""
