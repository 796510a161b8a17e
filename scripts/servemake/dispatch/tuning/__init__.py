"""Connects the tuner to a study: its candidates, their evidence, and the summary of each round."""
