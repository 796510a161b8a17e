# MiniMax-M3 in MXFP4 on MI355X with vLLM and MoRI-IO. Each worker takes half of its node.
# The values are those of InferenceX pull request 1943.
schema: 2
name: minimax-m3-mi355x-vllm-1p1d
model:
  path: amd/MiniMax-M3-MXFP4
  container: vllm/vllm-openai-rocm:nightly-2dfaae752b4db0d43cfc0715c780e33be030d0f1
  precision: fp4
resources: {gpu_type: mi355x, gpus_per_node: 8}
slurm: {time_limit: "8:00:00"}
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
  VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS: 1
  VLLM_ROCM_USE_AITER_MOE: 1
  VLLM_USE_BREAKABLE_CUDAGRAPH: 0
  VLLM_USE_V1: 1

roles:
  decode: &worker
    nodes: 1
    workers: 1
    gpus: 4
    args:
      tensor-parallel-size: 4
      trust-remote-code: true
      gpu-memory-utilization: 0.9
      no-enable-prefix-caching: true
      attention-backend: TRITON_ATTN
      moe-backend: aiter
      block-size: 128
      max-num-batched-tokens: 32768
      max-num-seqs: 512
      language-model-only: true
      enable-auto-tool-choice: true
      tool-call-parser: minimax_m3
      reasoning-parser: minimax_m3
  prefill:
    <<: *worker
    env:
      VLLM_ROCM_QUICK_REDUCE_MAX_SIZE_BYTES_MB: 2048
      VLLM_ROCM_QUICK_REDUCE_QUANTIZATION: INT4

benchmark:
  type: sa-bench
  isl: 8192
  osl: 1024
  concurrencies: [1, 2, 4, 8, 16, 32, 64, 128, 256]
  min_prompts: 16
  use_chat_template: false
