#!/usr/bin/env bash
# docker.sh ARGUMENT...
# Runs docker, through sudo on a node whose daemon refuses this user. The site file asks for that.
docker version >/dev/null 2>&1 && exec docker "$@"
exec sudo --non-interactive --preserve-env=HF_TOKEN,HF_ENDPOINT,HF_HUB_OFFLINE docker "$@"
