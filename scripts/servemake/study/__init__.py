"""A folder of recipes, settings and results: what is stale in it, and what to do about that."""
