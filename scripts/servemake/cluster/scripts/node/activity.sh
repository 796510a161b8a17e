#!/usr/bin/env bash
# activity.sh TAG
# Prints the bytes that a job's workers on this node have read or hold. It moves while a model
# loads or a kernel compiles, even if nothing is logged.
grep -lzF "SERVEMAKE_TAG=$1" /proc/[0-9]*/environ 2>/dev/null | while read -r environ; do
    cat "${environ%/*}"/{io,status} 2>/dev/null
done | awk '/^(rchar|read_bytes):/ { sum += $2 } /^VmRSS:/ { sum += $2 * 1024 }
    END { printf "%.0f\n", sum }'
