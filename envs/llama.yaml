# A real engine for tests on CPU. Install it with envs/install-llama.sh.
channels:
  - conda-forge
dependencies:
  - llama.cpp=9222=cpu_mkl_h261e0c4_0
