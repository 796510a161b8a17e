#!/usr/bin/env bash
# finish.sh TAG [DOCKER...]
# Asks a job's workers on this node to end, and gives their profiler time to write its traces.
# Under Docker they belong to root, so the signal has to be sent from inside their containers.
own() {
    grep -lzF "SERVEMAKE_TAG=$1" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3
}
finish() {
    own "$1" | xargs -r kill -TERM 2>/dev/null
    for ((tenths = 0; tenths < 1000; tenths++)); do
        [[ -n $(own "$1") ]] || break
        sleep 0.1
    done
}
if (($# == 1)); then
    finish "$1"
else
    for container in $("${@:2}" ps --quiet --filter "name=servemake-${1%%.*}-"); do
        "${@:2}" exec "$container" bash -c "$(declare -f own finish); finish \"\$0\"" "$1" &
    done
    wait
fi
true
