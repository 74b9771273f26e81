#!/usr/bin/env bash
# Runs on a compute node: gives it an address, two stand-in GPUs and a disk that no other host sees.
set -euo pipefail
address=$1 disk=$2

ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up

mount -t tmpfs -o mode=755 tmpfs /run
mknod --mode=666 /run/gpu0 c 1 3
mknod --mode=666 /run/gpu1 c 1 3
mkdir --mode=1777 "$disk" /run/scratch
mount --bind "$disk" /run/scratch
