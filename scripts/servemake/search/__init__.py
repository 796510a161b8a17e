"""Chooses which loads to measure next."""
