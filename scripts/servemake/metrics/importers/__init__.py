"""Reads other tools' result files, and recognises each format from its content."""
