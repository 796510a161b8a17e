#!/usr/bin/env bash
# install-pinned.sh NAME
# Installs exactly the packages of envs/NAME.txt into .envs/NAME.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ -x .envs/$1/bin/pip ]] || python3 -m venv ".envs/$1"
".envs/$1/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "envs/$1.txt"
