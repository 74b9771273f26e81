#!/usr/bin/env bash
# Runs on a host: mounts each SOURCE over its TARGET, given in pairs.
set -euo pipefail

while (($#)); do
    mount --bind "$1" "$2"
    shift 2
done
