#!/usr/bin/env bash
# Installs the Debian packages that the tests need and this machine lacks.
set -euo pipefail

packages=(
    slurmctld slurmd slurm-client munge iproute2 # the cluster
    mariadb-server-core mariadb-client-core      # its accounting
    patchelf libpmix-dev                         # later releases of Slurm, and PMIx by the name that Slurm opens
    python3-venv                                 # an interpreter that the ordinary user can read
    g++ python3-dev libibverbs1 ibverbs-providers ca-certificates # what a host image takes along
    docker.io docker-registry mmdebstrap fuse2fs # images from other sources, and Docker as a runtime
    strace musl-tools qemu-user libc6-arm64-cross # the watcher's oracle, another libc, and its Arm build
    git git-lfs make
    libfuse3-dev # the benchmarks' slow file system
    bc default-jdk-headless file flac jq libsndfile1 perl sox sqlite3 vpx-tools xz-utils zip unzip zstd # everyday programs
    fontconfig fonts-dejavu-core locales media-types netbase tzdata wamerican                           # and their data
)

# Without root the tests that need these skip. Other distributions install their own.
if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    exit 0
fi

missing=()
for package in "${packages[@]}"; do
    status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
    grep -qx installed <<<"$status" || missing+=("$package")
done

if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
fi
