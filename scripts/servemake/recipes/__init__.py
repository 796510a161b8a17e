"""Files in any supported layout, read into typed recipes that remember file and line."""
