#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --output=../hand-written.log
# The arguments are the command, up to and including torchrun.
export GLOO_SOCKET_IFNAME=eth0 MASTER=$HOSTNAME
# shellcheck disable=SC2016
srun bash -c '"$@" --nnodes=2 --nproc_per_node=1 --node_rank="$SLURM_NODEID" \
    --master_addr="$MASTER" --master_port=29500 all_reduce.py' bash "$@"
echo $? >../hand-written.status
