"""Numbers the format of results/. A change that old files do not fit needs a migration."""

FORMAT = 2
