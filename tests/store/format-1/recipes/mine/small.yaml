schema: 2
name: small
model:
  path: some-model
  container: simulator
  precision: fp8
resources:
  gpu_type: h100
  gpus_per_node: 2
engine: vllm
frontend:
  type: dynamo
  enable_multiple_frontends: false
roles:
  prefill:
    nodes: 1
    workers: 1
    args:
      tensor-parallel-size: 2
      max-num-seqs: 64
  decode:
    nodes: 1
    workers: 1
    args:
      tensor-parallel-size: 2
      max-num-seqs: 64
benchmark:
  type: sa-bench
  isl: 64
  osl: 16
  concurrencies:
  - 2
  - 4
  num_prompts_mult: 3
  num_warmup_mult: 0
  use_chat_template: false
