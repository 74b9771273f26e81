#!/bin/bash
#SBATCH --nodes 2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
GPUS_PER_NODE=2
NNODES=$SLURM_NNODES
hosts=($(scontrol show hostnames $SLURM_JOB_NODELIST))
MASTER_ADDR=${hosts[0]}
MASTER_PORT=$((22000 + SLURM_JOB_ID % 1000))
export T_ALSO="RANK LOCAL_RANK WORLD_SIZE"
export LAUNCHER="python -u -m torch.distributed.run \
    --nproc_per_node $GPUS_PER_NODE --nnodes $NNODES \
    --master_addr $MASTER_ADDR --master_port $MASTER_PORT --max_restarts 0"
export CMD="dump.py --global-batch $((4 * GPUS_PER_NODE * NNODES)) --version 3.10"
srun bash -c '$LAUNCHER --node_rank $SLURM_PROCID $CMD'
