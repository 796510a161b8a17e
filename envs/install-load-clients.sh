#!/usr/bin/env bash
# Installs the load clients that benchmarks/load_client.py runs beside ours. Needs uv and 10 GB.
set -euo pipefail
cd "$(dirname "$0")/.."

install() {
    uv venv --quiet --allow-existing --python 3.11 ".envs/$1"
    uv pip install --quiet --python ".envs/$1" "$2"
}

install aiperf aiperf==0.13.0
install guidellm guidellm==0.8.1
install vllm-bench vllm==0.36.0
