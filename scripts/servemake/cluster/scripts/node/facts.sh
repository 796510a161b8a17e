#!/usr/bin/env bash
# facts.sh PATH...
# Prints what the supervisor needs to know about this node, one fact a line.
PATH=$PATH:/usr/sbin:/sbin
exec 2>/dev/null
# shellcheck source=/dev/null
source functions.sh

echo "machine $(uname -m)"
awk -F ':' '/^(vendor_id|cpu family|model|CPU implementer|CPU part)[\t ]*:/ && !seen[$1]++ {
        gsub(/[^A-Za-z0-9]/, "", $2); model = model "-" $2
    }
    END { print "cpu", substr(model, 2) }' /proc/cpuinfo
ip -o -4 address show scope global | awk '{ print "address", $2, $4 }'
ip -4 route show default | sed -n 's/.* dev \([^ ]*\).*/default \1/p'

for device in "${SERVEMAKE_SYSFS:-/sys}"/class/infiniband/*; do
    grep -q ACTIVE "$device"/ports/*/state || continue
    cat "$device"/ports/*/gid_attrs/ndevs/* <(ls "$device/device/net") |
        sort -u | sed "s|^|rdma ${device##*/} |"
done

command -v nvidia-smi >/dev/null || [[ -e /dev/kfd ]] || echo "unknown gpus"
nvidia-smi --query-gpu=memory.total,memory.free,name --format=csv,noheader,nounits |
    sed 's/, */ /g; s/^/gpu /'
while read -r _ card; do
    total=$(($(<"$card/mem_info_vram_total") >> 20))
    echo "gpu $total $((total - ($(<"$card/mem_info_vram_used") >> 20))) $(<"$card/product_name")"
    echo "bus $(basename "$(readlink -f "$card")")"
done < <(amd_gpus)
gpu_loads
gpu_processes | sed 's/^/user /; s/$/ other/'

cat /proc/net/tcp /proc/net/tcp6 | awk '$4 == "0A" { print "listening", $2 }'

for path in "$@"; do
    [[ -r $path ]] || echo "unreadable $path"
done
true
