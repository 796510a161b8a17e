#!/usr/bin/env bash
# session.sh FOLDER
# Holds a private folder on an ssh host for as long as stdin is open.
mkdir -m 700 "$1" || exit
trap 'rm -rf "$1"' EXIT
echo ready
while read -r _; do :; done
