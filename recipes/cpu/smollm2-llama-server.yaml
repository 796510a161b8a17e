# A real model on a CPU. The site file's `model_paths.smollm2` names a folder that holds
# model.gguf and the tokenizer's files, and llama-server must be on the PATH.
schema: 2
name: smollm2-llama-server

model:
  path: smollm2
  container: none
  precision: f16

resources:
  gpu_type: cpu
  gpus_per_node: 1

engine:
  type: command
  command: llama-server --model {model}/model.gguf --alias {served_model_name} --host {host} --port {port}
  served_model_name: SmolLM2-135M-Instruct
  health_path: /health

roles:
  agg:
    nodes: 1
    workers: 1
    args:
      ctx-size: 4096
      parallel: 2
      threads: 2
      metrics: true

slurm:
  time_limit: "00:15:00"

benchmark:
  type: sa-bench
  isl: 64
  osl: 16
  concurrencies: [1, 2]
  num_prompts_mult: 4
  num_warmup_mult: 1
  use_chat_template: false
