"""Checks that a model's answers are right."""
