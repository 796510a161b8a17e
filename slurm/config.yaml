# Account, partition and the like belong in the site file.
executor: slurm
# The most jobs that are queued or running at once.
jobs: 100
latency-wait: 60
