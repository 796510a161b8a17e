#!/usr/bin/env bash
# save_kernels.sh ARCHIVE MARKER FOLDER...
# Saves the files that were written into the folders after MARKER, each time that compiling pauses.
# The archive is renamed into place, so a reader never sees half of one.
archive=$1 marker=$2 folders=("${@:3}")

# A lock of a build that is killed later would block every job that unpacks it.
written() {
    find "${folders[@]}" -cnewer "$marker" ! -type d \
        ! -name lock ! -name '*.lock' ! -name 'lock_*' ! -name '*.pyc' "$@"
}
state() { written -printf '%C@ %s %p\n' | cksum; }

saved=$(state) last=$saved
while sleep "${SERVEMAKE_KERNEL_PAUSE_S:-15}"; do
    now=$(state)
    if [[ $now == "$last" && $now != "$saved" ]]; then
        find "${archive%/*}" -maxdepth 1 -name '*.partial' -mmin +60 -delete
        partial=$(mktemp "$archive.XXXXXX.partial") || exit
        written -print0 | nice tar --format=posix --null -T - -Pcf "$partial" &&
            chmod a+r "$partial" && mv "$partial" "$archive" && saved=$now
        rm -f "$partial"
    fi
    last=$now
done
