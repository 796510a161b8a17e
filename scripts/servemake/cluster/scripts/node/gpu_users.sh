#!/usr/bin/env bash
# gpu_users.sh TAG
# Lists the processes on this node's GPUs every two seconds, for as long as stdin is open.
exec 2>/dev/null
# shellcheck source=/dev/null
source functions.sh

declare -A owner
while :; do
    has_others=
    while read -r gpu pid; do
        if [[ -z ${owner[$pid]:-} ]]; then
            owner[$pid]=other
            for own in $(own_processes "$1"); do owner[$own]=own; done
        fi
        [[ ${owner[$pid]} == own ]] || has_others=yes
        echo "user $gpu $pid ${owner[$pid]}"
    done < <(gpu_processes)
    # Another process may only hold memory, so the driver is asked whether it computes.
    [[ -z $has_others ]] || nvidia-smi pmon --count 1 --select u | awk '{ print "share", $1, $2, $4 }'
    echo end
    read -r -t 2 _
    (($? > 128)) || break
done
