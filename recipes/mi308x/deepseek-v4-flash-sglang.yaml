# DeepSeek-V4-Flash on MI308X with SGLang and MoRI-EP: EP8 and EP16, each with eager decode, with
# CUDA graphs and with MTP. The values are those of ROCm/MAD pull request 240.
schema: 2

base:
  name: dsv4-flash-mi308x
  model:
    path: DeepSeek-V4-Flash-FP8
    # Assumed: the source calls its last image only "pr2". Graphs need MoRI 7c51d18f or later.
    # servemake: ignore[floating-image, upstream-image] the source names no other build
    container: rocmshared/sglang-disagg-dsv4:mori-mi308-pr2
    precision: fp8
  resources: {gpu_type: mi308x, gpus_per_node: 8}
  slurm: {time_limit: "4:00:00"}  # assumed
  health_check: {max_attempts: 400}
  engine: sglang
  frontend: {type: sglang-router, enable_multiple_frontends: false}

  environment:
    GLOO_SOCKET_IFNAME: "{interface}"
    NCCL_SOCKET_IFNAME: "{interface}"
    NCCL_IB_HCA: "{rdma_devices}"
    MORI_RDMA_DEVICES: "{rdma_devices}"
    MORI_RDMA_SL: 0  # these two suit Broadcom Thor2
    MORI_RDMA_TC: 41
    MORI_SHMEM_HEAP_SIZE: 17179869184
    AITER_BF16_FP8_MOE_BOUND: 0
    PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
    SGLANG_DSV4_FP4_EXPERTS: false
    SGLANG_FP8_PAGED_MQA_LOGITS_TORCH: 1
    SGLANG_HACK_FLASHMLA_BACKEND: unified_kv_triton
    SGLANG_OPT_FP8_WO_A_GEMM: false
    SGLANG_OPT_USE_AITER_INDEXER: true
    SGLANG_OPT_USE_FUSED_COMPRESS: true
    SGLANG_OPT_USE_FUSED_COMPRESS_TRITON: true
    SGLANG_OPT_USE_TILELANG_INDEXER: false
    SGLANG_OPT_USE_TOPK_V2: false
    SGLANG_USE_AITER: 1
    SGLANG_USE_ROCM700A: 0
    # Larger thread pools hit the process limit while the weights load.
    GOTO_NUM_THREADS: 4
    MKL_NUM_THREADS: 4
    NUMEXPR_NUM_THREADS: 4
    OMP_NUM_THREADS: 4
    OPENBLAS_NUM_THREADS: 4

  roles:
    prefill:
      workers: 1
      env:
        SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK: 16384  # at least the chunk of one DP rank
      args:
        <<: &both_roles
          trust-remote-code: true
          attention-backend: dsv4
          kv-cache-dtype: fp8_e4m3
          page-size: 256
          swa-full-tokens-ratio: 0.1
          max-running-requests: 8192
          enable-dp-attention: true  # the model has one KV head
          enable-dp-attention-local-control-broadcast: true
          enable-dp-lm-head: true
          moe-a2a-backend: mori
          moe-dense-tp-size: 1
          disable-custom-all-reduce: true
          disable-shared-experts-fusion: true
          disaggregation-transfer-backend: mori
          disaggregation-ib-device: "{rdma_devices}"
          load-balance-method: follow_bootstrap_room
          prefill-round-robin-balance: true
          reasoning-parser: deepseek-v4
          tool-call-parser: deepseekv4
          watchdog-timeout: 1000000
        deepep-mode: normal
        chunked-prefill-size: 131072
        mem-fraction-static: 0.8
        disable-cuda-graph: true
    decode:
      workers: 1
      env:
        SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK: 512
      args:
        <<: *both_roles
        deepep-mode: low_latency
        chunked-prefill-size: 8192
        mem-fraction-static: 0.85

  benchmark:
    type: sa-bench
    isl: 100000
    osl: 1100
    concurrencies: [12, 24, 36]
    random_range_ratio: 1.0
    # Assumed: a 100K prompt takes over a minute, so ten rounds would outlast the time limit.
    num_prompts_mult: 2
    num_warmups: 2
    accuracy:
      needle: {pause_s: 5}  # 18 cells. EP8 needs pacing; its length is assumed.
    # Assumed: the source used a client of its own. MTP needs the template, so all variants get it.
    use_chat_template: true

zip_override_eager:
  name: [dsv4-flash-mi308x-ep8-eager, dsv4-flash-mi308x-ep16-eager]
  roles:
    prefill: &ep8_and_ep16
      nodes: [1, 2]
      args: &sizes
        tp-size: [8, 16]
        dp-size: [8, 16]
        ep-size: [8, 16]
    decode:
      nodes: [1, 2]
      # servemake: ignore[eager-decode] the baseline for the graph variants
      args: {<<: *sizes, disable-cuda-graph: true}

zip_override_graph:
  name: [dsv4-flash-mi308x-ep8-graph, dsv4-flash-mi308x-ep16-graph]
  roles:
    prefill: *ep8_and_ep16
    decode:
      nodes: [1, 2]
      args: &graphs
        <<: *sizes
        cuda-graph-bs: [[1, 2, 4, 8, 16, 24, 32, 48, 64]]  # assumed; the source gives only 64

zip_override_mtp:
  name: [dsv4-flash-mi308x-ep8-mtp, dsv4-flash-mi308x-ep16-mtp]
  roles:
    prefill: *ep8_and_ep16
    decode:
      nodes: [1, 2]
      args:
        <<: *graphs
        speculative-algorithm: EAGLE
        speculative-num-steps: 3
        speculative-eagle-topk: 1
        speculative-num-draft-tokens: 4
