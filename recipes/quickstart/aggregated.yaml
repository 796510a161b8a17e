# Two workers that each do both prefill and decode, behind vllm-router.
# `container: simulator` stands in for the engine, so this needs no GPU, image or model.
schema: 2
name: quickstart-aggregated

model:
  path: quickstart-model
  container: simulator
  precision: fp8

resources:
  gpu_type: simulated
  gpus_per_node: 2

engine: vllm

frontend:
  type: vllm-router
  enable_multiple_frontends: false
  args:
    policy: round_robin

roles:
  agg:
    nodes: 2
    workers: 2
    args:
      tensor-parallel-size: 2
      max-model-len: 4096
      max-num-seqs: 64

benchmark:
  type: sa-bench
  isl: 512
  osl: 32
  concurrencies: [2, 8, 24, 64]
  num_prompts_mult: 4
  num_warmup_mult: 1
  use_chat_template: false
