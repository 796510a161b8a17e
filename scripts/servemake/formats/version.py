"""The version of the files in results/. A change that old files do not fit needs a migration."""

FORMAT = 2
