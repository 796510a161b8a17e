"""Turns stale points into jobs: plans, checks, claims and submits them, and waits for them."""
