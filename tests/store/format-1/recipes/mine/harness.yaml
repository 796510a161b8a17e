schema: 2
name: harness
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
  type: custom
  command: 'true'
