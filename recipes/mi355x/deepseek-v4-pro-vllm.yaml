# DeepSeek-V4-Pro on MI355X with vLLM and MoRI-IO: one point, to prove the path end to end.
# The values are those of InferenceX pull request 1707.
schema: 2
name: dsv4-mi355x-vllm-1p1d
model:
  path: deepseek-ai/DeepSeek-V4-Pro
  container: vllm/vllm-openai-rocm:nightly-3f0a91bb96f8d72e0498b95c166e817deae14d62
  precision: fp4
resources: {gpu_type: mi355x, gpus_per_node: 8}
slurm: {time_limit: "8:00:00"}  # assumed
health_check: {max_attempts: 360}

engine: {type: vllm, connector: moriio, read_mode: true, set_visible_devices: true}
frontend:
  type: vllm-router
  container_image: vllm/vllm-router:nightly-20260716-1fbcde7  # assumed
  args: {policy: consistent_hash, prefill-policy: consistent_hash, decode-policy: consistent_hash}

environment:
  GLOO_SOCKET_IFNAME: "{interface}"
  NCCL_SOCKET_IFNAME: "{interface}"
  NCCL_IB_HCA: "{rdma_devices}"
  HSA_ENABLE_SDMA: 1
  MORI_IO_QP_MAX_CQE: 32768
  MORI_IO_QP_MAX_SEND_WR: 16384
  MORI_IO_QP_MAX_SGE: 2
  MORI_IO_SQ_BACKOFF_TIMEOUT_US: 50000
  MORI_IO_TC_DISABLE: 0
  VLLM_DISABLE_REQUEST_ID_RANDOMIZATION: 1
  VLLM_ENGINE_READY_TIMEOUT_S: 3600
  VLLM_ROCM_USE_AITER: 1
  VLLM_USE_V1: 1

roles:
  decode: &worker
    nodes: 1
    workers: 1
    gpus: 8
    args:
      tensor-parallel-size: 8
      trust-remote-code: true
      gpu-memory-utilization: 0.9
      no-enable-prefix-caching: true
      distributed-executor-backend: mp
      kv-cache-dtype: fp8
      max-num-batched-tokens: 8192
      moe-backend: triton_unfused  # the default cannot load the FP4 experts
      tokenizer-mode: deepseek_v4
      reasoning-parser: deepseek_v4
      enforce-eager: true  # servemake: ignore[eager-decode] as in the source
  prefill: *worker

benchmark:
  type: sa-bench
  isl: 8192
  osl: 1024
  concurrencies: [1]
  min_prompts: 16
  use_chat_template: false
