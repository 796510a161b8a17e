# Account, partition and the like belong in the site file.
executor: slurm
jobs: 100
latency-wait: 60

# squeue works with and without an accounting database.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 3
slurm-pass-command-as-script: true
