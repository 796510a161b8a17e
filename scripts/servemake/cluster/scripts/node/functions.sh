#!/usr/bin/env bash
# The functions that several node scripts share. The supervisor pastes them in where they are sourced.
sysfs=${SERVEMAKE_SYSFS:-/sys}

# own_processes TAG
# Prints the ids of all that descends from a guard whose tag begins with TAG. It follows parents,
# because a plain user cannot read the environment of Docker's processes, and SGLang overwrites its own.
own_processes() {
    local roots
    roots=$(grep -lzE "^(SERVEMAKE_TAG=)?$1." /proc/[0-9]*/{cmdline,environ} | cut -d/ -f3 | xargs)
    cat /proc/[0-9]*/stat | awk -v roots="$roots" '
        { pid = $1; sub(/.*\) /, ""); parent[pid] = $2 }
        END {
            for (n = split(roots, list, " "); n > 0; n--) is_root[list[n]]
            for (pid in parent) all[++count] = pid
            for (n = 1; n <= count; n++) {
                up = all[n]
                for (depth = 0; depth < 99 && (up in parent) && !(up in is_root); depth++) up = parent[up]
                if (up in is_root) print all[n]
            }
        }'
}

# Prints each AMD GPU's KFD id and device folder, in the order in which HIP numbers them.
amd_gpus() {
    local nodes=$sysfs/class/kfd/kfd/topology/nodes number minor
    for ((number = 0; number < 1024; number++)); do
        [[ -d $nodes/$number ]] || break
        minor=$(awk '$1 == "drm_render_minor" { print $2 }' "$nodes/$number/properties")
        [[ -r $sysfs/class/drm/renderD$minor/device/mem_info_vram_total ]] || continue
        echo "$(<"$nodes/$number/gpu_id") $sysfs/class/drm/renderD$minor/device"
    done
}

# Prints "load GPU PERCENT USED_MIB" for each GPU.
gpu_loads() {
    local index=0 device
    nvidia-smi --query-gpu=index,utilization.gpu,memory.used --format=csv,noheader,nounits |
        sed 's/, */ /g; s/^/load /'
    while read -r _ device; do
        echo "load $((index++)) $(<"$device/gpu_busy_percent") $(($(<"$device/mem_info_vram_used") >> 20))"
    done < <(amd_gpus)
}

# Prints "GPU PID" for each process on each GPU. An MPS server only works for other processes.
gpu_processes() {
    local index=0 id file
    awk -F ', *' 'NR == FNR { index_of[$2] = $1; next }
        ($1 in index_of) && $3 !~ /nvidia-cuda-mps/ { print index_of[$1], $2 }' \
        <(echo; nvidia-smi --query-gpu=index,uuid --format=csv,noheader) \
        <(nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name --format=csv,noheader)
    while read -r id _; do
        for file in "$sysfs"/class/kfd/kfd/proc/*/vram_"$id"; do
            [[ -r $file ]] && (($(<"$file"))) && echo "$index $(basename "${file%/*}")"
        done
        ((++index))
    done < <(amd_gpus)
}
