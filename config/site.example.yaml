# A site file describes your cluster. Copy this one to config/site.yaml, which git ignores.
# A srtslurm.yaml works as it is. docs/site.md explains the keys.
cluster: my-cluster
default_account: my-account
default_partition: batch
default_time_limit: "04:00:00"

# Recipes use the names on the left, and so hold nothing private.
containers:
  vllm: /shared/images/vllm-openai.sqsh
model_paths:
  deepseek-v4-pro: /shared/models/DeepSeek-V4-Pro

# A checkout of srt-slurm. Jobs mount its configs/ at /configs, for setup scripts, etcd and NATS.
srtctl_root: /shared/srt-slurm
