- setting: numa-bind
  engine: vllm
  reason: >-
    It needs the patch vllm_numa_bind_hash_fix.py, which not every srt-slurm branch ships. Make sure
    that the setup script applies it or the image has it, or remove the flag.
- setting: read_mode
  engine: vllm
  before: "0.22.2"
  severity: error
  reason: >-
    MoRI-IO's `read_mode` came with vLLM pull request 40344, after v0.22.1. Use a newer image.
- setting: VLLM_MORIIO_CONNECTOR_READ_MODE
  engine: vllm
  since: "0.23"
  reason: The connector's key `read_mode` has replaced it. Set that instead.
- setting: all2all-backend
  value: mori
  engine: vllm
  since: "0.23"
  reason: The backend is now called `mori_low_latency`. Use that name.
