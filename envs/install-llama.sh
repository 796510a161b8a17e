#!/usr/bin/env bash
# Makes .envs/llama/bin/llama-server and .envs/models/SmolLM2-135M-Instruct/model.gguf.
# Needs micromamba. Does nothing when both are there.
set -euo pipefail
cd "$(dirname "$0")/.."
model=.envs/models/SmolLM2-135M-Instruct

if [[ ! -x .envs/llama/bin/llama-server ]]; then
    micromamba create --quiet --yes --prefix "$PWD/.envs/llama" --file envs/llama.yaml
fi
if [[ ! -f $model/model.gguf ]]; then
    bash envs/install-pinned.sh gguf
    .envs/gguf/bin/python envs/llama_to_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct "$model"
fi
