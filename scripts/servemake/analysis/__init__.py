"""Raw records to metrics, verdicts, frontiers and comparisons."""
