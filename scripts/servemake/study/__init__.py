"""A study is a folder of recipes, settings and results. This package tells what is stale in it."""
