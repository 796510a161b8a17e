"""Finds mistakes in recipes, master configs and changelogs before anything is launched."""
