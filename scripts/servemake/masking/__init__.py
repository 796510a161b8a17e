"""Keeps secrets, host names and private paths out of logs, results and reports."""
