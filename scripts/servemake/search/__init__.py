"""Chooses which loads of one running deployment to measure next."""
