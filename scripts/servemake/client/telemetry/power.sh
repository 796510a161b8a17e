#!/usr/bin/env bash
# power.sh VENDOR MILLISECONDS
# Prints this node's GPU power as its vendor's CSV, again and again, while stdin is open.
PATH=$PATH:/opt/rocm/bin
exec 2>/dev/null

if [[ $1 == nvidia ]]; then
    # power.draw is the mean of the last second on newer cards, and so lags behind a point.
    field=power.draw.instant
    [[ $(nvidia-smi --query-gpu=$field --format=csv,noheader) == [0-9]* ]] || field=power.draw
    nvidia-smi --query-gpu=index,$field --format=csv,nounits -lms "$2" &
    while read -r _; do :; done
    kill $!
    exit
fi

while amd-smi metric --power --csv || rocm-smi --showpower --csv; do
    read -r -t "$(($2 / 1000)).$(printf %03d $(($2 % 1000)))" _
    (($? > 128)) || break
done
