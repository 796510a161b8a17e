#!/usr/bin/env bash
# finish.sh TAG
# Asks a job's workers on this node to end, and gives their profiler time to write its traces.
own() {
    grep -lzF "SERVEMAKE_TAG=$1" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3
}
own "$1" | xargs -r kill -TERM 2>/dev/null
for ((tenths = 0; tenths < 1000; tenths++)); do
    [[ -n $(own "$1") ]] || break
    sleep 0.1
done
true
