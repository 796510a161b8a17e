"""Builds PERF_REPORT.html."""
