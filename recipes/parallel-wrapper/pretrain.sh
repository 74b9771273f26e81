#!/bin/bash
# Starts one node's share of the training. Run it on every node, each with its own --rank.
set -euo pipefail

nodes=1 gpus=8 rank=0 addr=localhost tp=1 pp=1 global_batch=128 iters=30 out=outputs
while (($#)); do
    case $1 in
    --nodes) nodes=$2 ;;
    --gpus) gpus=$2 ;;
    --rank) rank=$2 ;;
    --addr) addr=$2 ;;
    --tp) tp=$2 ;;
    --pp) pp=$2 ;;
    --global-batch) global_batch=$2 ;;
    --iters) iters=$2 ;;
    --out) out=$2 ;;
    *) echo "unknown option $1" >&2 && exit 2 ;;
    esac
    shift 2
done

if ((nodes * gpus % (tp * pp))); then
    echo "$((nodes * gpus)) processes cannot be split into groups of tp $tp x pp $pp" >&2
    exit 2
fi

CUDA_DEVICE_MAX_CONNECTIONS=1 torchrun \
    --nnodes "$nodes" --nproc_per_node "$gpus" --node_rank "$rank" --master_addr "$addr" --master_port 7311 \
    train.py --tensor-parallel "$tp" --pipeline-parallel "$pp" --global-batch "$global_batch" --steps "$iters" \
    --out "$out"
