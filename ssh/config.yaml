# The hosts belong in the site file.
set-resources:
  cluster_job:
    launcher: ssh
