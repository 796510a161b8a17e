"""Reviews a change of recipes against a git ref, for `servemake check --base`."""
