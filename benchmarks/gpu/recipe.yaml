schema: 2
name: transformers
model: {path: llama-1b, container: none, precision: bf16}
resources: {gpu_type: gpu, gpus_per_node: 1}
frontend: {type: none}
engine:
  type: command
  command: transformers serve {model} --host {host} --port {port}
  served_model_name: "{model}"
  health_path: /health
roles:
  agg:
    nodes: 1
    workers: 1
    args:
      continuous-batching: true
      cb-use-cuda-graph: true
      cb-block-size: 32
      cb-num-blocks: 4096
      cb-max-batch-tokens: 2048
benchmark: {type: sa-bench, isl: 256, osl: 64, concurrencies: [1, 8, 32], ignore_eos: false}
