# DeepSeek-V4-Pro on GB200 with Dynamo and vLLM, 8K in and 1K out. The values are those of
# InferenceX pull request 1164, less two: simulated expert routing, which fakes work, and
# numa-bind, which needs a patched image.
schema: 2

base:
  name: dsv4-gb200-vllm
  model:
    path: deepseek-ai/DeepSeek-V4-Pro
    # servemake: ignore[floating-image] the source names no other build
    container: vllm/vllm-openai:deepseekv4-cu130
    precision: fp4
  resources: {gpu_type: gb200, gpus_per_node: 4}
  slurm: {time_limit: "8:00:00"}
  health_check: {max_attempts: 1440}
  setup_script: vllm-container-deps.sh  # in srt-slurm's configs/
  dynamo:
    source: {rev: 6a159fedd8e4a1563aa647c31f622aedbf254b5b}
  frontend: {type: dynamo, enable_multiple_frontends: false}
  engine: {type: vllm, connector: nixl}

  environment:
    NCCL_CUMEM_ENABLE: 1
    NCCL_MNNVL_ENABLE: 1
    NCCL_NVLS_ENABLE: 1
    TILELANG_CLEANUP_TEMP_FILES: 1
    VLLM_LOG_STATS_INTERVAL: 1
    VLLM_RANDOMIZE_DP_DUMMY_INPUTS: 1
    VLLM_USE_NCCL_SYMM_MEM: 1

  roles:
    prefill:
      gpus: 8
      args:
        <<: &both_roles
          served-model-name: deepseek-ai/DeepSeek-V4-Pro
          tokenizer-mode: deepseek_v4
          trust-remote-code: true
          enable-expert-parallel: true
          enable-ep-weight-filter: true
          kv-cache-dtype: fp8
          block-size: 256
          max-model-len: 16384
          no-enable-prefix-caching: true
          no-disable-hybrid-kv-cache-manager: true
        data-parallel-size: 8
        max-num-seqs: 16
        max-num-batched-tokens: 32768
        gpu-memory-utilization: 0.8
        enforce-eager: true
        no-async-scheduling: true
        no-enable-flashinfer-autotune: true
        offload-group-size: 3
        offload-num-in-group: 1
        offload-prefetch-step: 2
    decode:
      workers: 1
      args:
        <<: *both_roles
        all2all-backend: flashinfer_nvlink_one_sided
        compilation-config: '{"cudagraph_mode": "FULL_DECODE_ONLY", "mode": 0}'
        gpu-memory-utilization: 0.9
        stream-interval: 50

  benchmark: {type: sa-bench, isl: 8192, osl: 1024, use_chat_template: false}

zip_override_topology:
  name: [dsv4-gb200-vllm-2p1d, dsv4-gb200-vllm-3p1d, dsv4-gb200-vllm-7p1d]
  roles:
    prefill:
      workers: [2, 3, 7]
      nodes: [4, 6, 14]
    decode:
      nodes: [2, 2, 4]
      args:
        data-parallel-size: [8, 8, 16]
        max-num-seqs: &batch [128, 256, 512]
        max-num-batched-tokens: *batch
        max-cudagraph-capture-size: *batch
  benchmark:
    concurrencies: [[256, 512, 1024], [2048], [4096, 8192]]
    num_warmups: [64, 256, 256]
