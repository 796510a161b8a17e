#!/usr/bin/env bash
# Installs the real routers and engines that `make test` runs, each into its own folder of .envs/.
# Needs Python 3.11 and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

for name in routers lm-eval dynamo; do
    bash envs/install-pinned.sh "$name"
done
bash envs/install-llama.sh
