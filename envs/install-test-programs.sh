#!/usr/bin/env bash
# Installs the real routers and engines that `make test` runs, each into its own folder of .envs/.
set -euo pipefail
cd "$(dirname "$0")/.."

for name in routers lm-eval; do
    [[ -x .envs/$name/bin/pip ]] || python3 -m venv ".envs/$name"
    ".envs/$name/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "envs/$name.txt"
done
bash envs/install-llama.sh
