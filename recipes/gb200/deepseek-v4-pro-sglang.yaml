# DeepSeek-V4-Pro on GB200 with Dynamo and SGLang, 8K in and 1K out, in eight topologies.
# The values are those of InferenceX pull request 1370, with one image and one Dynamo for all.
schema: 2

anchors:
  - &kv_router
    enable_multiple_frontends: false
    env: {DYN_ROUTER_LOAD_BLOCK_SIZE: 1}
    args:
      router-mode: kv
      router-kv-overlap-score-weight: 0
      router-queue-threshold: 64
      router-temperature: 0.5
      no-kv-events: true

  - &tp_args
    tensor-parallel-size: 8
    moe-runner-backend: flashinfer_mxfp4
    disable-flashinfer-autotune: true
    disable-radix-cache: true
    mem-fraction-static: 0.9
    max-running-requests: 1024
    cuda-graph-max-bs: 512
  - &tp_decode_args
    <<: *tp_args
    context-length: 16384
    swa-full-tokens-ratio: 0.1

  - &dep_env
    SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK: 0
    SGLANG_LOG_FORWARD_ITERS: 1
    SGLANG_LOG_MS: 1
    SGLANG_OPT_FIX_HASH_MEGA_MOE: 1
    SGLANG_OPT_FIX_MEGA_MOE_MEMORY: 1
    SGLANG_OPT_FIX_NEXTN_MEGA_MOE: 1
    SGLANG_OPT_SWA_EVICT_DROP_PAGE_MARGIN: 1
    SGLANG_OPT_USE_DEEPGEMM_MEGA_MOE: 1
    SGLANG_OPT_USE_FAST_MASK_EP: 1
    SGLANG_OPT_USE_ONLINE_COMPRESS: 1
    SGLANG_REQUEST_STATE_WAIT_TIMEOUT: 60
  - &dep_args
    enable-dp-attention: true
    moe-a2a-backend: deepep
    skip-tokenizer-init: true
    stream-interval: 60
    watchdog-timeout: 86400
  - &dep_prefill
    env:
      <<: *dep_env
      SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK: 8192
      SGLANG_OPT_FP8_WO_A_GEMM: 1
    args:
      <<: *dep_args
      tensor-parallel-size: 8
      data-parallel-size: 8
      expert-parallel-size: 8
      moe-dense-tp-size: 1
      mem-fraction-static: 0.8
      max-running-requests: 1024
      deepep-config:
        normal_dispatch: {num_sms: 88, num_max_nvl_chunked_send_tokens: 28, num_max_nvl_chunked_recv_tokens: 512}
        normal_combine: {num_sms: 88, num_max_nvl_chunked_send_tokens: 16, num_max_nvl_chunked_recv_tokens: 512}

base:
  name: dsv4-gb200-sglang
  model:
    path: deepseek-ai/DeepSeek-V4-Pro
    container: lmsysorg/sglang:nightly-dev-cu13-20260513-4fb40bff
    precision: fp4
  resources: {gpu_type: gb200, gpus_per_node: 4}
  slurm: {time_limit: "3:00:00"}
  sbatch_directives: {cpus-per-task: 144, mem: 0}
  dynamo:
    source: {rev: 34d55a596fb8d3d44daefe425ec1e303131f4d2c}
  engine: sglang

  environment:
    MC_FORCE_MNNVL: 1
    NCCL_CUMEM_ENABLE: 1
    NCCL_MNNVL_ENABLE: 1
    PYTHONUNBUFFERED: 1
    SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT: 100000
    SGLANG_DISAGGREGATION_WAITING_TIMEOUT: 100000
    SGLANG_ENABLE_THINKING: 1
    SGLANG_JIT_DEEPGEMM_FAST_WARMUP: 1
    SGLANG_MOONCAKE_CUSTOM_MEM_POOL: "True"
    SGLANG_OPT_SWA_RELEASE_LEAF_LOCK_AFTER_WINDOW: 1
    SGLANG_OPT_SWA_SPLIT_LEAF_ON_INSERT: 1
    SGLANG_OPT_USE_JIT_INDEXER_METADATA: 1
    SGLANG_OPT_USE_JIT_NORM: 1
    SGLANG_OPT_USE_TOPK_V2: 1
    SGLANG_RADIX_DISABLE_REUSE: 1
    SGLANG_REASONING_EFFORT: max

  roles:
    prefill:
      workers: 1
      nodes: 2
      args:
        <<: &both_roles
          served-model-name: deepseek-ai/DeepSeek-V4-Pro
          trust-remote-code: true
          disaggregation-transfer-backend: mooncake
        chunked-prefill-size: 65536
    decode:
      args: *both_roles

  benchmark: {type: sa-bench, isl: 8192, osl: 1024, use_chat_template: false}

override_1p1d-tp8-tp8:
  frontend: {num_additional_frontends: 8}
  roles:
    prefill: {args: *tp_args}
    decode: {workers: 1, nodes: 2, args: *tp_decode_args}
  benchmark: {concurrencies: [1]}

override_1p4d-dep8-tp8:
  frontend: *kv_router
  roles:
    prefill: *dep_prefill
    decode: {workers: 4, nodes: 8, args: *tp_decode_args}
  benchmark: {concurrencies: [64]}

zip_override_wide:
  name:
    - dsv4-gb200-sglang_1p2d-dep8-dep16
    - dsv4-gb200-sglang_1p1d-dep8-dep16
    - dsv4-gb200-sglang_2p1d-dep8-dep16
    - dsv4-gb200-sglang_4p1d-dep8-dep16
    - dsv4-gb200-sglang_5p1d-dep8-dep16
    - dsv4-gb200-sglang_6p1d-dep8-dep12
  frontend: *kv_router
  roles:
    prefill:
      <<: *dep_prefill
      workers: [1, 1, 2, 4, 5, 6]
      nodes: [2, 2, 4, 8, 10, 12]
    decode:
      workers: [2, 1, 1, 1, 1, 1]
      nodes: [8, 4, 4, 4, 4, 3]
      env:
        <<: *dep_env
        SGLANG_CLIP_MAX_NEW_TOKENS_ESTIMATION: 8
        SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK: 1280
      args:
        <<: *dep_args
        tensor-parallel-size: &width [16, 16, 16, 16, 16, 12]
        data-parallel-size: *width
        expert-parallel-size: *width
        enable-dp-lm-head: true
        load-balance-method: total_requests
        disaggregation-decode-polling-interval: 8
        context-length: 9216
        swa-full-tokens-ratio: 0.056
        mem-fraction-static: 0.94
        max-running-requests: 21504
        cuda-graph-max-bs: 1280
  benchmark:
    concurrencies: [256, 1024, 1024, 4096, 8192, 8192]
