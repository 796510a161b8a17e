"""The layout and formats of results/."""
