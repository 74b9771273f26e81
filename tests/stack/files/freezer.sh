#!/usr/bin/env bash
# Slurm names a job's cgroup by the job's id alone, so each node gets a branch to take for the whole tree.
# Runs in a private mount namespace.
set -euo pipefail
action=$1 mount_point=$2 branch=$2/$3

mkdir -p "$mount_point"
mount -t cgroup -o freezer cgroup "$mount_point"
mkdir -p "$branch"

case $action in
attach)
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mkdir /sys/fs/cgroup/freezer
    mount --bind "$branch" /sys/fs/cgroup/freezer
    ;;
thaw)
    # A job that ends meanwhile takes its files along.
    echo THAWED | find "$branch" -name freezer.state -exec tee {} + || true
    ;;
remove)
    # The kernel keeps a cgroup busy for a moment after its last process is killed.
    for _ in {1..100}; do
        find "$branch" -type d -delete && exit
        sleep 0.1
    done
    exit 1
    ;;
esac
