"""Stands in for engines and routers in the quickstart, rehearsals and tests."""
