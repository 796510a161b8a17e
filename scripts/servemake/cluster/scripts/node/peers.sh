#!/usr/bin/env bash
# peers.sh PORT ADDRESS...
# Prints the addresses that this node cannot reach. A refused connection is an answer.
port=$1
shift
for address in "$@"; do
    {
        # shellcheck disable=SC2016
        answer=$(LC_ALL=C timeout 20 bash -c ': <"/dev/tcp/$0/$1"' "$address" "$port" 2>&1) ||
            [[ $answer == *refused* ]] || echo "$address"
    } &
done
wait
