#!/usr/bin/env bash
# guard.sh TAG SCRIPT [SECRET_COUNT]
# Runs SCRIPT and leaves nothing of it behind. The supervisor holds our stdin open, so whether it
# ends us on purpose, is killed or loses its connection, the script is stopped.
tag=$1.$$
script=$2

for ((left = ${3:-0}; left > 0; left--)); do
    IFS= read -r -d '' secret
    export "${secret?}"
done

scratch=$(mktemp -d /tmp/servemake-XXXXXXXX)
set -m
SERVEMAKE_TAG=$tag SCRATCH_DIR=$scratch bash "$script" </dev/null &
child=$!
set +m
trap '' PIPE

sweep() {
    kill -KILL -- "-$child"
    # A process that left the group still carries the tag that only our script was given.
    grep -lzxF "SERVEMAKE_TAG=$tag" /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r kill -KILL
    rm -rf "$scratch"
    # What Docker's root has written must be ours to fetch and to delete.
    [[ $0 != /servemake/* || -O /logs ]] || chown -R --reference=/logs /logs
    [[ -z ${lifeline:-} ]] || kill "$lifeline"
} 2>/dev/null

# shellcheck disable=SC2317,SC2329
stop() {
    trap '' TERM INT HUP
    kill -TERM -- "-$child"
    for ((tenths = 0; tenths < 30; tenths++)); do
        kill -0 -- "-$child" || break
        sleep 0.1
    done
    sweep
    exit 0
} 2>/dev/null

if [[ -p /dev/stdin || -S /dev/stdin ]]; then
    {
        while read -r _; do :; done
        # If the guard itself was killed, nobody else is left to end the script.
        kill -TERM $$ 2>/dev/null || sweep
    } <&0 &
    lifeline=$!
fi
trap stop TERM INT HUP

wait "$child" 2>/dev/null
status=$?
sweep
exit "$status"
