# `tune` starts from this working recipe and finds the best deployment on up to four GPUs.
# `container: simulator` stands in for the engine, so this needs no GPU, image or model.
schema: 2
name: tuned

tune:
  gpus: 4
  slo: chat

model:
  path: quickstart-model
  container: simulator
  precision: fp8

resources:
  gpu_type: simulated
  gpus_per_node: 4

engine: vllm

frontend:
  type: vllm-router
  enable_multiple_frontends: false
  args:
    policy: round_robin

roles:
  agg:
    nodes: 1
    workers: 1
    args:
      tensor-parallel-size: 4
      max-model-len: 4096
      max-num-seqs: 32

benchmark:
  type: sa-bench
  isl: 1024
  osl: 32
  search: {max_concurrency: 128}
  num_prompts_mult: 3
  num_warmup_mult: 0
  use_chat_template: false
