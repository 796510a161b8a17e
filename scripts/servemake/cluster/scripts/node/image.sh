#!/usr/bin/env bash
# image.sh RUNTIME IMAGE [SOURCE]
# Fetches IMAGE from SOURCE unless this node has it, and prints a digest of its content.
# Neither an imported file nor Docker's image id is the same each time that one image is fetched.
set -euo pipefail
runtime=$1 image=$2 source=${3:-}

short_hash() { sha256sum | cut -c1-16; }

# Names and sizes, without what the import itself adds.
listing() {
    unsquashfs -lln "$@" | awk '/^-/ { print $3, $6 }' |
        grep -vE ' [^/]*/(\.singularity\.d/|etc/(rc|fstab)$)' | LC_ALL=C sort
}

import_file() {
    echo "servemake: importing $source"
    partial=$(mktemp -d "$image.XXXXXX.partial")
    trap 'rm -rf "$partial"' EXIT
    local file=$partial/${image##*/} offset=0 files
    if [[ $runtime == pyxis ]]; then
        # The login's runtime folder reaches the nodes, where it does not exist.
        [[ -w ${XDG_RUNTIME_DIR:-} ]] || export XDG_RUNTIME_DIR=${SCRATCH_DIR:-$partial}
        enroot import --output "$file" "$source"
    else
        apptainer pull --disable-cache "$file" "$source"
        offset=$(apptainer sif list "$file" | awk -F '|' '/Squashfs/ { print $4 + 0; exit }')
    fi
    if files=$(listing -offset "$offset" "$file"); then
        echo "${image##*.}:$(short_hash <<<"$files")"
    fi >"$image.digest"
    uname -m >"$image.machine"
    mv "$file" "$image"
}

if [[ $runtime == *docker || $runtime == podman ]]; then
    program=("$runtime")
    [[ $runtime != sudo-docker ]] || program=(bash "$(dirname "$0")/docker.sh")
    describe() {
        "${program[@]}" image inspect --format '{{json .RootFS.Layers}}{{json .Config.Env}}' "$image"
    }
    describe >/dev/null 2>&1 || { [[ -n $source ]] && "${program[@]}" pull "$source"; }
    description=$(describe)
    echo "servemake: digest layers:$(short_hash <<<"$description")"
else
    mkdir -p "${image%/*}"
    exec 8>>"$image.lock"
    # Where the file system has no locks, the rename still keeps a half-written image from use.
    flock 8 || true
    # A node with another CPU, such as the one that prepares, has imported the wrong kind of image.
    if [[ ! -e $image || $(cat "$image.machine" 2>/dev/null || uname -m) != "$(uname -m)" ]]; then
        import_file
    fi
    echo "servemake: digest $(cat "$image.digest" 2>/dev/null)"
fi
