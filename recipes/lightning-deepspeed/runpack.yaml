name: lightning-deepspeed
launcher: srun # Lightning wants one Slurm task for each device
command: >-
  train.py --num-nodes ${{ nodes }} --devices ${{ procs_per_node }}
  --precision ${{ '16-mixed' if gpus_per_node else '32-true' }}
  --micro-batch ${{ micro_batch }} --steps ${{ steps }} --lr ${{ lr }} --out ${{ output }}
params:
  micro_batch: 16
  steps: 40
  lr: 1e-2
env:
  PL_DEEPSPEED_CONFIG_PATH: ${{ config }}/deepspeed.json
configs:
  deepspeed.json:
    train_micro_batch_size_per_gpu: ${{ micro_batch }}
    train_batch_size: ${{ micro_batch * world_size }}
    gradient_clipping: 1.0
    zero_optimization: {stage: 2, overlap_comm: "${{ gpus_per_node > 0 }}", reduce_bucket_size: 1e6}
metrics:
  loss: 'loss=(\S+)'
