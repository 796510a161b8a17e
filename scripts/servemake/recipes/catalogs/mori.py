"""The environment that AMD's launchers give to every worker."""

FABRIC = {
    "NCCL_IB_HCA": "{rdma_devices}",
    "NCCL_SOCKET_IFNAME": "{interface}",
    "GLOO_SOCKET_IFNAME": "{interface}",
}
MORI_IO = {
    "MORI_IO_QP_MAX_SEND_WR": "16384",
    "MORI_IO_QP_MAX_CQE": "32768",
    "MORI_IO_QP_MAX_SGE": "2",
    "MORI_IO_SQ_BACKOFF_TIMEOUT_US": "50000",
    "MORI_IO_TC_DISABLE": "0",
}
VLLM = {
    "VLLM_USE_V1": "1",
    "VLLM_SERVER_DEV_MODE": "0",
    "VLLM_DISABLE_REQUEST_ID_RANDOMIZATION": "1",
    "HSA_ENABLE_SDMA": "1",
    "UCX_TLS": "tcp,self,shm,rocm_ipc,rocm_copy,cma",
    "UCX_IB_GID_INDEX": "1",
}
SGLANG = {
    "SGLANG_USE_AITER": "1",
    "MORI_SHMEM_MODE": "ISOLATION",
    "MORI_EP_LAUNCH_CONFIG_MODE": "AUTO",
    "SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT": "3600",
    "SGLANG_DISAGGREGATION_WAITING_TIMEOUT": "3600",
}
DISPATCH_TOKENS = "SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK"

# Without them, SGLang takes kernels for DeepSeek-V4 that exist only for CUDA.
DEEPSEEK_V4 = {
    "SGLANG_USE_ROCM700A": "0",
    "SGLANG_HACK_FLASHMLA_BACKEND": "unified_kv_triton",
    "SGLANG_FP8_PAGED_MQA_LOGITS_TORCH": "1",
    "SGLANG_OPT_USE_AITER_INDEXER": "true",
    "SGLANG_OPT_USE_FUSED_COMPRESS": "true",
    "SGLANG_OPT_USE_FUSED_COMPRESS_TRITON": "true",
    "SGLANG_OPT_USE_TILELANG_INDEXER": "false",
    "SGLANG_OPT_FP8_WO_A_GEMM": "false",
    "SGLANG_OPT_USE_TOPK_V2": "false",
    "AITER_BF16_FP8_MOE_BOUND": "0",
}
DEEPSEEK_V4_FLASH = {
    **DEEPSEEK_V4,
    "SGLANG_DSV4_FP4_EXPERTS": "false",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    # Larger thread pools hit the process limit while weights load.
    **{f"{pool}_NUM_THREADS": "4" for pool in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "GOTO")},
}
