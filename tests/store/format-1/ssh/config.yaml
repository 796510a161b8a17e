# The hosts belong in the site file.
set-resources:
  cluster_job:
    over_ssh: 1
