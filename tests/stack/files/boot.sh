#!/usr/bin/env bash
# Runs in fresh namespaces: makes them look like a machine, and leaves a process behind to hold them.
set -euo pipefail
cd "$1"

echo "${PWD##*/}" >/proc/sys/kernel/hostname
for file in passwd group hosts nsswitch.conf; do
    mount --bind "$file" "/etc/$file"
done
mount -t tmpfs tmpfs /dev/shm

# Clusters let every user open /dev/fuse. Virtual machines often do not.
mkdir dev
mount -t tmpfs tmpfs dev
mknod --mode=666 dev/fuse c 10 229
mount --bind dev/fuse /dev/fuse

sleep infinity &>/dev/null &
echo $! >holder.pid
