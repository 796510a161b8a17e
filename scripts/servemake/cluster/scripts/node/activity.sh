#!/usr/bin/env bash
# activity.sh TAG [gpus]
# Prints "activity BYTES CPU_MILLISECONDS" for a job's workers on this node, and the load of its GPUs.
# The bytes are those read or held. They move while a model loads or a kernel compiles.
exec 2>/dev/null
# shellcheck source=/dev/null
source functions.sh

own_processes "$1" | while read -r pid; do
    printf '%s\n' "/proc/$pid"/{io,status,stat}
done | xargs cat | awk -v ticks="$(getconf CLK_TCK || echo 100)" '
    /^(rchar|read_bytes):/ { bytes += $2 }
    /^VmRSS:/ { bytes += $2 * 1024 }
    /^[0-9]+ \(/ { sub(/.*\) /, ""); cpu += $12 + $13 + $14 + $15 }
    END { printf "activity %.0f %.0f\n", bytes, 1000 * cpu / ticks }'
[[ -z ${2:-} ]] || gpu_loads
true
