name: accelerate-shards
command: >-
  accelerate launch --config_file accelerate.yaml --mixed_precision ${{ 'fp16' if gpus_per_node else 'no' }} train.py
  --train-shards ${{ glob(shards ~ '/*/train/*.jsonl') }}
  --validation-shards ${{ glob(shards ~ '/*/validation/*.jsonl') }}
  --steps ${{ steps }} --seconds ${{ time_limit_seconds - reserve }} --out ${{ output }}
params:
  steps: 500
  reserve: 300 # seconds of the time limit that are kept for starting, validating and saving
inputs:
  shards: data
resources:
  time: 0:15:00
metrics:
  validation_loss: 'validation_loss=(\S+)'
