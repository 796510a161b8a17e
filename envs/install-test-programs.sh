#!/usr/bin/env bash
# Installs the real routers and engines that `make test` runs, each into its own folder of .envs/.
# axe-core checks the report's accessibility. Needs Python 3.11, micromamba and npm.
set -euo pipefail
cd "$(dirname "$0")/.."

for name in routers lm-eval dynamo; do
    bash envs/install-pinned.sh "$name"
done
bash envs/install-llama.sh
npm install --silent --no-save --ignore-scripts --prefix .envs/axe axe-core@4.14.1
