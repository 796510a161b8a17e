#!/usr/bin/env bash
# apptainer.sh writable|read-only ARGUMENT...
# `apptainer exec` with room to write on this node's disk: --writable-tmpfs holds only 64 MiB.
scratch=$(mktemp -d "${TMPDIR:-/tmp}/servemake-XXXXXXXX")
trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
trap : TERM INT HUP
# The home has one path in every job, because compiled kernels remember where they were built.
room=(--home "$scratch:/servemake_home")
if [[ $1 == writable ]]; then
    room=(--no-home --overlay "$scratch")
    ((EUID == 0)) || room+=(--fakeroot)
fi
apptainer --quiet exec "${room[@]}" "${@:2}"
